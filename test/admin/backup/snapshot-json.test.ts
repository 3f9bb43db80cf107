import { expect, test } from 'vitest';
import { parseSnapshot, stringifySnapshot } from '../../../src/admin/backup/snapshot-json.js';

const MARKS = ',"records":[ ,{"kind": ],"keys": \\';
const awkward = [MARKS, '],', ',{', ',', '\\', 'é😀', ''];
const snapshotOf = (texts: string[]) => ({
  takenAt: 1,
  maxTtl: 2,
  authority: MARKS,
  records: texts.map((text) => ({ kind: text, name: text, value: text })),
  keys: [{ store: 'file', reference: MARKS, publicKey: '00' }],
});

async function* inChunks(text: string, size: number) {
  for (let start = 0; start < text.length; start += size) yield text.slice(start, start + size);
}

async function parsed(text: string, size: number) {
  const stream = await parseSnapshot(inChunks(text, size));
  const records = [];
  for await (const record of stream.records) records.push(record);
  return { ...stream, records };
}

test.each([
  ['no records', []],
  ['records that look like its punctuation', awkward],
  ['a record longer than a chunk', ['a', 'b'.repeat(12_000), 'c']],
])('a snapshot with %s is the text of JSON.stringify, and is read wherever its chunks end', async (_name, texts) => {
  const snapshot = snapshotOf(texts);
  let text = '';
  for await (const chunk of stringifySnapshot(snapshot as never)) text += chunk;
  expect(text).toBe(JSON.stringify(snapshot));
  for (const size of text.length < 2000 ? [1, 7, 100, text.length] : [100])
    expect(await parsed(text, size)).toEqual(snapshot);
});

test('a snapshot in another layout is refused', async () => {
  await expect(parsed(JSON.stringify(snapshotOf(['a']), null, 1), 100)).rejects.toThrow('not laid out');
});
