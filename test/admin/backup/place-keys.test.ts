import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fileKeyStore } from '../../../keystores/file.js';
import { migrate } from '../../../src/admin/backup/migrate.js';
import { readRecord } from '../../../src/ca/context.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { scratch } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';

/** A CA whose key is in `directory`, and the settings that reach it there as the previous key store. */
async function oldCa() {
  const keystore = { type: 'file', directory: join(scratch(), 'keys') };
  const source = await openTestCore({ keystore });
  return { source, keystore, record: await ensureRecord(source) };
}

test("a migration brings the key into the new key store, though this machine could still reach the old one's", async () => {
  const { source, keystore, record } = await oldCa();
  const settings = { dataDir: scratch(), keystore: { type: 'file', directory: scratch() } };
  await migrate(source, await openTestCore({ ...settings, previousKeystore: keystore }));
  rmSync(keystore.directory, { recursive: true });
  expect((await startEmbedded(settings)).roots()).toBe(record.current.roots[0].pem);
});

test('a key stays where it is if that is the new key store, or if the new one takes in no keys', async () => {
  const { source, keystore, record } = await oldCa();
  const sealed = { ...fileKeyStore({ directory: scratch() }), type: 'sealed', import: undefined };
  for (const target of [
    await openTestCore({ keystore }),
    await openTestCore({ previousKeystore: keystore }, { keystore: sealed }),
  ]) {
    await migrate(source, target);
    expect((await readRecord(target)).current).toEqual(record.current);
  }
});
