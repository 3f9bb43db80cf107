import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from 'node:fs';
import fs from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { openIdentityDirectory } from '../../../src/agent/identity/directory.js';
import { replaceFiles } from '../../../src/agent/identity/files.js';
import { PRIVATE, resolvePermissions } from '../../../src/agent/permissions.js';
import { replaceBuiltin } from '../../support/builtins.js';
import { scratch } from '../../support/directory.js';

// Each call that changes the disk is counted, and from a chosen one on they all fail, as if the process had died.
const disk = { callsLeft: Infinity };
const { open } = fs;
const real = {
  ...fs,
  // A process's death loses nothing that was not synced, so waiting for the disk would check nothing.
  open: async (...args) => Object.assign(await open(...args), { sync: async () => {} }),
};
for (const name of ['open', 'rename', 'rm', 'symlink', 'mkdir', 'chmod']) {
  replaceBuiltin(fs, name, (...args) =>
    disk.callsLeft-- > 0 ? real[name](...args) : Promise.reject(new Error('died')),
  );
}

const NAMES = ['key.pem', 'cert-chain.pem', 'root-cert.pem'];
const write = (directory: string, content: string) =>
  replaceFiles(
    directory,
    NAMES.map((name) => ({ name, content, permissions: PRIVATE })),
  );

function contents(directory: string) {
  return NAMES.map((name) => {
    try {
      return readFileSync(join(directory, name), 'utf8');
    } catch (error) {
      if (error.code !== 'ENOENT') throw error;
      return 'absent';
    }
  }).join();
}

async function written() {
  const directory = scratch();
  await write(directory, 'old');
  return directory;
}

test.each([
  ['nothing', async () => scratch()],
  ['an earlier set', written],
  ['plain files', async () => scratch(Object.fromEntries(NAMES.map((name) => [name, 'old'])))],
  ['only a root file', async () => scratch({ 'root-cert.pem': 'old' })],
  [
    'a link that an editor has replaced',
    async () => {
      const directory = await written();
      rmSync(join(directory, 'key.pem'));
      writeFileSync(join(directory, 'key.pem'), 'edited');
      return directory;
    },
  ],
  [
    'a copy that followed the links',
    async () => {
      const directory = join(scratch(), 'copy');
      execFileSync('cp', ['-RL', await written(), directory]);
      return directory;
    },
  ],
])('over %s, a death at any step leaves the old files or the new, and the next write works', async (_name, prepare) => {
  let steps = 0;
  for (let done = false; !done; steps++) {
    const directory = await prepare();
    const before = contents(directory);
    disk.callsLeft = steps;
    done = await write(directory, 'new').then(
      () => true,
      () => false,
    );
    disk.callsLeft = Infinity;
    expect(done ? ['new,new,new'] : [before, 'new,new,new']).toContain(contents(directory));
    await write(directory, 'next');
    expect(contents(directory)).toBe('next,next,next');
    expect(readdirSync(directory).length).toBeLessThanOrEqual(NAMES.length + 3);
  }
  expect(steps).toBeGreaterThan(10);
});

test('a reader that has resolved ..data keeps its set through one replacement', async () => {
  const directory = await written();
  const resolved = realpathSync(join(directory, '..data'));
  await write(directory, 'new');
  expect(contents(resolved)).toBe('old,old,old');
  await write(directory, 'next');
  expect(contents(resolved)).toBe('absent,absent,absent');
});

test('a strict umask does not shut out the group that was named', async () => {
  const directory = join(scratch(), 'a', 'b');
  const permissions = await resolvePermissions({ group: process.getgid() }, 0o640);
  const umask = process.umask(0o077);
  await replaceFiles(directory, [{ name: 'key.pem', content: '', permissions }]).finally(() => process.umask(umask));
  const modes = ['..', '.', '..data', 'key.pem'].map((name) => statSync(join(directory, name)).mode & 0o777);
  expect(modes).toEqual([0o755, 0o755, 0o755, 0o640]);
});

test('owners go by name or number, and an unknown one is named', async () => {
  expect(await resolvePermissions({ owner: 'root', group: '12', mode: 0o440 }, 0)).toEqual({
    uid: 0,
    gid: 12,
    mode: 0o440,
  });
  await expect(resolvePermissions({ owner: 'no-such-user' }, 0)).rejects.toThrow('cannot find the user "no-such-user"');
});

test('the next key stays the same until it is in use or of the wrong kind', async () => {
  const home = await openIdentityDirectory(scratch());
  const first = await home.nextKey('P-256');
  expect((await home.nextKey('P-256')).equals(first)).toBe(true);
  expect((await home.nextKey('P-256', first)).equals(first)).toBe(false);
  expect((await home.nextKey('P-384')).asymmetricKeyDetails.namedCurve).toBe('secp384r1');
  expect(statSync(join(home.directory, '.pending-key.pem')).mode & 0o777).toBe(0o600);
  home.close();
});
