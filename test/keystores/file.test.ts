import { chownSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { fileKeyStore } from '../../keystores/file.js';
import { generateKey } from '../../src/pki/signer.js';
import { scratch } from '../support/directory.js';

const SERVER = { uid: 4242, gid: 4343 };

describe.runIf(process.geteuid?.() === 0)('as root', () => {
  function serversDirectory() {
    const directory = scratch();
    chownSync(directory, SERVER.uid, SERVER.gid);
    return directory;
  }

  test("a new key belongs to the directory's owner, so that a server under that user can open it", async () => {
    const directory = serversDirectory();
    const keys = fileKeyStore({ directory });
    await keys.create('made', 'P-256');
    await keys.import('imported', await generateKey('P-256'));
    for (const name of ['made.pem', 'imported.pem']) {
      expect(statSync(join(directory, name))).toMatchObject({ ...SERVER, mode: 0o100600 });
    }
  });

  test("a key directory that root makes inside another user's stays root's, with its keys", async () => {
    const directory = join(serversDirectory(), 'keys');
    await fileKeyStore({ directory }).create('made', 'P-256');
    expect([statSync(directory).uid, statSync(join(directory, 'made.pem')).uid]).toEqual([0, 0]);
  });
});
