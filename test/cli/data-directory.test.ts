import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { withoutStrayDirectory } from '../../src/cli/data-directory.js';
import { loadConfig } from '../../src/config/load.js';
import { WEB, writeConfig } from '../support/castellan.js';
import { castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';

test('without --config a command names its data directory, and warns when it has made one', async () => {
  const cwd = scratch();
  const dataDir = join(cwd, 'castellan-data');
  const first = await castellan(['token', 'create', '--id', WEB], { cwd });
  expect(first).toMatchObject({ code: 0, stdout: expect.stringMatching(/^cjt1\.\S+\n$/) });
  expect(first.stderr).toContain(`Warning: this made a new data directory, ${dataDir}`);
  expect((await castellan(['token', 'list'], { cwd })).stderr).toBe(
    `Note: there is no --config, so this uses the defaults, and the data directory ${dataDir}.\n`,
  );
});

test('a configuration file with nothing in it gets a warning', async () => {
  const cwd = scratch({ 'ca.yaml': '\uFEFF# trustDomain: example.org\r\nserver:\r\n' });
  const { code, stderr } = await castellan(['revoke', '--list', '--config', 'ca.yaml'], { cwd });
  expect([code, stderr]).toEqual([
    0,
    expect.stringMatching(/^Warning: ca.yaml is empty, .*castellan-data \(not there/),
  ]);
  expect(readdirSync(cwd)).toEqual(['ca.yaml']);
});

test('revoking in the wrong place fails, and makes no data directory', async () => {
  const cwd = scratch();
  const result = await castellan(['revoke', '--id', WEB], { cwd });
  expect(result).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining('there is no CA in') });
  expect(readdirSync(cwd)).toEqual([]);
});

test.each(['status', 'check', 'bundle', 'certs show', 'token list', 'machines list', 'rotate status'])(
  '`%s` leaves no data directory, even when it fails',
  async (name) => {
    const parent = scratch();
    const config = loadConfig({ dataDir: join(parent, 'var', 'data') });
    const work = vi.fn().mockRejectedValue(new Error('no CA'));
    await expect(withoutStrayDirectory(config, { name, onlyLooks: false }, work)).rejects.toThrow('no CA');
    expect(work.mock.lastCall[0].dataDir).toContain(join(parent, '.castellan-'));
    expect(readdirSync(parent)).toEqual([]);
  },
);

test('check fails where the data directory could not be made', async () => {
  const config = writeConfig({ dataDir: 'castellan.yaml/data' });
  const result = await castellan(['check', '--config', config]);
  expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining('cannot be made') });
});
