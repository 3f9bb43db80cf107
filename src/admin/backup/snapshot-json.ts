import { z } from 'zod';
import { type CarriedKey, jsonOf, type RawRecord, type SnapshotStream } from './snapshot.js';

// A snapshot is one JSON object, written and read a piece at a time. Every release lays it out in this order, with no
// white space:
//
//   {"takenAt":…,"maxTtl":…,"authority":"…","records":[{"kind":"…","name":"…","value":"…"},…],"keys":[…]}
//
// So it can be cut at the marks below. None can occur inside a string, where a quote has a backslash before it.

const RECORDS = ',"records":[';
const NEXT_RECORD = ',{"kind":';
const KEYS = '],"keys":';
const CHUNK_LENGTH = 32 * 1024;

const headSchema = z.strictObject({ takenAt: z.number(), maxTtl: z.number(), authority: z.string() });
const recordsSchema = z.array(z.strictObject({ kind: z.string(), name: z.string(), value: z.string() }));
const tailSchema = z.strictObject({
  keys: z.array(
    z.strictObject({
      store: z.string(),
      reference: z.string(),
      publicKey: z.string(),
      privateKey: z.string().optional(),
    }),
  ),
});

export async function* stringifySnapshot(snapshot: SnapshotStream): AsyncGenerator<string> {
  const { takenAt, maxTtl, authority, records, keys } = snapshot;
  let text = JSON.stringify({ takenAt, maxTtl, authority }).slice(0, -1) + RECORDS;
  let separator = '';
  for await (const record of records) {
    text += separator + jsonOf(record);
    separator = ',';
    if (text.length < CHUNK_LENGTH) continue;
    yield text;
    text = '';
  }
  yield `${text}${KEYS}${JSON.stringify(keys)}}`;
}

/** `records` ends only once `chunks` has. */
export async function parseSnapshot(chunks: AsyncGenerator<string>): Promise<SnapshotStream> {
  let text = '';
  async function readMore(): Promise<void> {
    const { done, value } = await chunks.next();
    if (done) throw new Error('the records in the backup are not laid out as `castellan backup` writes them');
    text += value;
  }
  /** Gives the text before `position`, and drops `length` characters after it. */
  function cut(position: number, length: number): string {
    const before = text.slice(0, position);
    text = text.slice(position + length);
    return before;
  }
  const recordsIn = (list: string): RawRecord[] => recordsSchema.parse(JSON.parse(`[${list}]`));

  const keys: CarriedKey[] = [];
  async function* records(): AsyncGenerator<RawRecord> {
    try {
      while (!text.includes(KEYS)) {
        const last = text.lastIndexOf(NEXT_RECORD);
        if (last >= 0) yield* recordsIn(cut(last, ','.length));
        await readMore();
      }
      yield* recordsIn(cut(text.indexOf(KEYS), '],'.length));
      for await (const chunk of chunks) text += chunk;
      keys.push(...tailSchema.parse(JSON.parse(`{${text}`)).keys);
    } finally {
      await chunks.return(undefined);
    }
  }

  while (!text.includes(RECORDS)) await readMore();
  const head = headSchema.parse(JSON.parse(`${cut(text.indexOf(RECORDS), RECORDS.length)}}`));
  return { ...head, records: records(), keys };
}
