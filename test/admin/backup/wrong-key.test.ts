import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fileKeyStore } from '../../../keystores/file.js';
import { writeBackup } from '../../../src/admin/backup/backup-file.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { scratch } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';

/** The settings of a CA whose new key store has another key under the name of the one in use. */
async function shadowed() {
  const [previousKeystore, keystore] = [scratch(), scratch()].map((directory) => ({ type: 'file', directory }));
  for (const each of [previousKeystore, keystore]) await fileKeyStore(each).create('ca', 'P-256');
  const settings = { dataDir: scratch(), authority: { key: 'ca' } };
  await ensureRecord(await openTestCore({ ...settings, keystore: previousKeystore }));
  return { ...settings, keystore, previousKeystore };
}

test("a backup refuses a key that is not the one in the CA's certificate", async () => {
  const file = join(scratch(), 'ca.backup');
  await expect(writeBackup(await openTestCore(await shadowed()), file, undefined)).rejects.toThrow(
    'is not the one in certificate',
  );
  expect(existsSync(file)).toBe(false);
});

test("a start says that another key has the name of the CA's, and does not advise an emergency", async () => {
  await expect(startEmbedded(await shadowed())).rejects.toThrow(/give the one in keystore another name$/);
});
