import { readdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeAll, describe, expect, test } from 'vitest';
import { jsonLines, WEB, writeConfig } from '../support/castellan.js';
import { scratch, writeFiles } from '../support/directory.js';
import { opensslVerify } from '../support/openssl.js';
import { launch, mustRun } from '../support/process.js';
import { CHECKOUT, prebuiltSqlite } from '../support/programs.js';

/** Packing builds, so it is done in a copy: other tests are running the checkout's build. */
async function tarball() {
  const [cwd, directory] = [scratch(), scratch()];
  await mustRun('git', ['clone', '--quiet', await snapshot(), cwd]);
  symlinkSync(join(CHECKOUT, 'node_modules'), join(cwd, 'node_modules'));
  await mustRun('npm', ['pack', '--pack-destination', directory], { cwd });
  return join(directory, readdirSync(directory)[0]);
}

const gitUrl = async () => `git+${pathToFileURL(await snapshot())}`;

/** A repository of the files as they are now, less those that git ignores. */
async function snapshot() {
  const cwd = scratch();
  const git = (...args) =>
    mustRun('git', ['-c', 'user.name=test', '-c', 'user.email=test@example.org', ...args], { cwd });
  await git('init', '--quiet');
  await git('--work-tree', CHECKOUT, 'add', '--all');
  await git('commit', '--quiet', '--no-gpg-sign', '--message', 'Snapshot');
  return cwd;
}

describe.each([
  ['a packed tarball', tarball],
  ['a git URL', gitUrl],
])('installed from %s', (_origin, specifier) => {
  const cwd = scratch({ 'package.json': JSON.stringify({ private: true, type: 'module' }) });

  beforeAll(async () => {
    const env = { ...process.env, ...(await prebuiltSqlite()) };
    await mustRun('npm', ['install', '--no-audit', '--no-fund', '--prefer-offline', await specifier()], { cwd, env });
  });

  test('the command starts the CA and enrols a workload', async () => {
    const bin = join(cwd, 'node_modules/.bin/castellan');
    const config = writeConfig({}, cwd);
    const server = launch(bin, ['serve', '--config', config], { cwd });
    const { address } = await server.until(() => jsonLines(server.output.stderr).find(({ msg }) => msg === 'serving'));
    const input = await mustRun(bin, ['token', 'create', '--config', config, '--id', WEB], { cwd });
    await mustRun(bin, ['enroll', '--server', address, '--token-file', '-', '--out', 'web'], { cwd, input });
    const read = (name) => readFileSync(join(cwd, 'web', name), 'utf8');
    expect(opensslVerify(read('cert-chain.pem'), read('root-cert.pem'))).toBe('OK');
    expect(await server.stop()).toBe(0);
  });

  test("the library's documented example runs, and fits the published types", async () => {
    const [, example] = /```js\n(.*?)```/s.exec(readFileSync(join(CHECKOUT, 'docs/reference/library.md'), 'utf8'));
    writeFiles(cwd, { 'example.js': example, 'typed.ts': example });
    expect(await mustRun(process.execPath, ['example.js'], { cwd })).toContain(
      'spiffe://cluster.local/jobs/nightly until',
    );
    const types = ['--types', 'node', '--typeRoots', join(CHECKOUT, 'node_modules/@types')];
    const options = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'nodenext', ...types];
    expect(await mustRun(join(CHECKOUT, 'node_modules/.bin/tsc'), [...options, 'typed.ts'], { cwd })).toBe('');
  });
});
