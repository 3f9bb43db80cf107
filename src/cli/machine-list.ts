import { type Attributes, withAttribute } from '../enrolment/attributes.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { explain, UsageError } from '../runtime/errors.js';

export const MAX_LISTED_MACHINES = 1000;

export interface ListedMachine {
  /** The file and line, for messages. */
  readonly place: string;
  readonly id: SpiffeId;
  readonly attributes?: Attributes;
}

/** Reads one SPIFFE ID from each line, and any `NAME=VALUE` after it. Blank lines and `#` comments are passed over. */
export function parseMachineList(text: string, file: string, shared?: Attributes): ListedMachine[] {
  if (text.includes('\0')) throw new UsageError(`${file} is UTF-16, or is not text; save it as UTF-8`);
  const machines = new Map<string, ListedMachine>();
  for (const [index, whole] of text.split(/\r\n?|\n/).entries()) {
    const [line, place] = [whole.replace(/(^|\s)#.*/, '').trim(), `${file}:${index + 1}`];
    if (line === '') continue;
    if (machines.size === MAX_LISTED_MACHINES)
      throw new UsageError(`${file} lists more than ${MAX_LISTED_MACHINES} machines; split it`);
    const [id = '', ...pairs] = line.split(/\s+/);
    const earlier = machines.get(id);
    if (earlier) throw new UsageError(`${place} repeats ${earlier.place}; for machines that share an ID, give --uses`);
    try {
      machines.set(id, { place, id: parseSpiffeId(id), attributes: pairs.reduce(withAttribute, shared) });
    } catch (error) {
      throw new UsageError(`${place}: ${explain(error)}`);
    }
  }
  if (machines.size === 0) throw new UsageError(`${file} lists no machine; put one SPIFFE ID on each line`);
  return [...machines.values()];
}
