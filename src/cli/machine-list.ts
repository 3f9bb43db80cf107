import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { explain, UsageError } from '../runtime/errors.js';

export const MAX_LISTED_MACHINES = 1000;

export interface ListedMachine {
  /** The file and line, for messages. */
  readonly place: string;
  readonly id: SpiffeId;
}

/** Reads one SPIFFE ID from each line. Blank lines and `#` comments are passed over. */
export function parseMachineList(text: string, file: string): ListedMachine[] {
  if (text.includes('\0')) throw new UsageError(`${file} is UTF-16, or is not text; save it as UTF-8`);
  const machines = new Map<string, ListedMachine>();
  for (const [index, whole] of text.split(/\r\n?|\n/).entries()) {
    const [line, place] = [whole.replace(/(^|\s)#.*/, '').trim(), `${file}:${index + 1}`];
    if (line === '') continue;
    if (machines.size === MAX_LISTED_MACHINES)
      throw new UsageError(`${file} lists more than ${MAX_LISTED_MACHINES} machines; split it`);
    const earlier = machines.get(line);
    if (earlier) throw new UsageError(`${place} repeats ${earlier.place}; for machines that share an ID, give --uses`);
    try {
      machines.set(line, { place, id: parseSpiffeId(line) });
    } catch (error) {
      throw new UsageError(`${place}: ${explain(error)}`);
    }
  }
  if (machines.size === 0) throw new UsageError(`${file} lists no machine; put one SPIFFE ID on each line`);
  return [...machines.values()];
}
