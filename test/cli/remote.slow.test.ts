import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { openIdentityDirectory } from '../../src/agent/identity/directory.js';
import { DAY } from '../../src/runtime/time.js';
import { id, startFleetCa } from '../admin/remote/ca.js';
import { writeConfig } from '../support/castellan.js';
import { castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';

async function start(role = 'operator') {
  const ca = await startFleetCa();
  const tokenFor = async (path: string) => (await ca.local('token create', { id: id(path) })).token;
  const enroll = (token: string, out: string, ...flags: string[]) =>
    castellan(['enroll', '--server', ca.address, '--token', token, '--out', out, ...flags]);
  const identity = scratch();
  await enroll(await tokenFor(`ops/${role}`), identity);
  const remote = (...args: string[]) => castellan([...args, '--server', ca.address, '--identity', identity]);
  return { ca, tokenFor, enroll, remote };
}

test('a command prints the same from elsewhere as on the store', async () => {
  const { ca, remote } = await start();
  const config = writeConfig({ dataDir: ca.config.dataDir });
  expect((await remote('revoke', '--id', id('vm/gone'), '--reason', 'sold')).code).toBe(0);
  for (const command of ['bundle', 'certs list', 'token list', 'machines list', 'revoke --list', 'rotate status']) {
    const args = [...command.split(' '), '--json'];
    expect(await remote(...args)).toEqual({ ...(await castellan([...args, '--config', config])), code: 0 });
  }
  expect(JSON.parse((await remote('status', '--json')).stdout)).toMatchObject({ phase: 'stable', problems: [] });
});

test('exit codes are those of a local command, and a refusal exits 1', async () => {
  const { remote } = await start();
  expect((await remote('token', 'create', '--id', 'spiffe://other.org/a')).code).toBe(2);
  expect((await remote('token', 'revoke', '0'.repeat(16))).code).toBe(1);
  const viewer = await start('viewer');
  expect(await viewer.remote('rotate', 'start')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('role_denied: this needs the role operator'),
  });
});

test.each([
  [['--server', '127.0.0.1:1'], 'give both --server and --identity'],
  [['--identity', 'admin'], 'give both --server and --identity'],
  [['--server', '127.0.0.1:1', '--identity', 'admin'], 'admin holds no identity'],
])('%j never falls back to a local store', async (flags, message) => {
  const cwd = scratch();
  const result = await castellan(['token', 'create', '--id', id('vm/a'), ...flags], { cwd });
  expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  expect(existsSync(join(cwd, 'castellan-data'))).toBe(false);
});

describe('token create --from', () => {
  const listOf = (text: string | Buffer) => join(scratch({ hosts: text }), 'hosts');

  test('makes a working token for each line of a file as Windows saves it', async () => {
    const { ca, remote } = await start('enroller');
    const file = listOf(`\uFEFF# web\r\n${id('vm/a')}\r\n\r\n  ${id('vm/b')}  # spare\r\n`);
    const { stdout } = await remote('token', 'create', '--from', file);
    const lines = stdout.trim().split('\n');
    expect(lines.map((line) => line.split(' ')[0])).toEqual([id('vm/a'), id('vm/b')]);
    for (const [wanted, token] of lines.map((line) => line.split(' '))) {
      expect((await ca.request({ token })).id).toBe(wanted);
    }
  });

  test.each([
    [`${id('vm/a')}\n${id('db/a')}`, 1, /hosts:2: .*scope_denied/],
    [`${id('vm/a')}\nweb-2`, 2, /hosts:2: /],
    [`${id('vm/a')}\n${id('vm/a')}`, 2, /hosts:2 repeats .*hosts:1/],
    ['# none', 2, /lists no machine/],
    [Buffer.from(id('vm/a'), 'utf16le'), 2, /save it as UTF-8/],
    [Array.from({ length: 1001 }, (_, n) => id(`vm/${n}`)).join('\n'), 2, /more than 1000 machines/],
  ])('makes none if the list is bad: %#', async (text, code, message) => {
    const { ca, remote } = await start('enroller');
    const result = await remote('token', 'create', '--from', listOf(text));
    expect(result).toEqual({ code, stdout: '', stderr: expect.stringMatching(message) });
    expect(await ca.local('token list', {})).toHaveLength(1);
  });
});

describe('enroll, run again', () => {
  const resultOf = async (run: Promise<{ stdout: string }>) => JSON.parse((await run).stdout);

  test('with the same token changes nothing, even while an agent holds the directory and the CA is down', async () => {
    const { ca, tokenFor, enroll } = await start();
    const [token, out] = [await tokenFor('vm/a'), scratch()];
    const first = await resultOf(enroll(token, out, '--json'));
    const key = readFileSync(join(out, 'key.pem'));
    const agent = await openIdentityDirectory(out);
    await ca.stop();
    expect([first.changed, await resultOf(enroll(token, out, '--json'))]).toEqual([true, { ...first, changed: false }]);
    expect((await enroll(token, out)).stdout).toMatch(/^Nothing was changed: spiffe/);
    expect(readFileSync(join(out, 'key.pem'))).toEqual(key);
    agent.close();
  });

  test('with another token replaces the identity, unless it is to be kept', async () => {
    const { tokenFor, enroll } = await start();
    const [first, second, out] = [await tokenFor('vm/a'), await tokenFor('vm/b'), scratch()];
    expect(await resultOf(enroll(first, out, '--json', '--keep'))).toMatchObject({ id: id('vm/a'), changed: true });
    expect(await resultOf(enroll(second, out, '--json', '--keep'))).toMatchObject({ id: id('vm/a'), changed: false });
    expect(await resultOf(enroll(second, out, '--json'))).toMatchObject({ id: id('vm/b'), changed: true });
    expect((await enroll(first, out)).stderr).toContain('token_spent');
  });

  test('does not keep a certificate that has expired', async () => {
    const { ca, tokenFor, enroll } = await start();
    const out = scratch();
    await enroll(await tokenFor('vm/a'), out, '--ttl', '1h');
    const now = vi.spyOn(Date, 'now').mockReturnValue(Date.now() + DAY / 8);
    try {
      await ca.tick();
      expect(await resultOf(enroll(await tokenFor('vm/a'), out, '--json', '--keep'))).toMatchObject({ changed: true });
    } finally {
      now.mockRestore();
    }
  });
});
