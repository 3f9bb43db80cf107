import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { packageFile } from '../../../src/runtime/package.js';
import { BIN, castellan } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { envoyProgram } from '../../support/envoy.js';
import { run } from '../../support/process.js';
import { fromDebian } from '../../support/programs.js';

// The units are only read here. No service manager is asked anything.

const SOURCE = packageFile('deploy/systemd');
const units = readdirSync(SOURCE).filter((name) => /\.(service|timer)$/.test(name));
const services = units.filter((name) => name.endsWith('.service'));
const textOf = (name: string) => readFileSync(join(SOURCE, name), 'utf8');

let analyze;
beforeAll(async () => {
  const root = await fromDebian(['systemd', 'libsystemd-shared'], '.');
  const library = readdirSync(root, { recursive: true }).find((name) => name.includes('/libsystemd-core-'));
  const programs = { castellan: BIN, envoy: await envoyProgram() };
  const installed = (name: string) => textOf(name).replace(/(?<=^ExecStart=)\w+/m, (program) => programs[program]);
  const cwd = scratch(Object.fromEntries(units.map((name) => [name, installed(name)])));
  const env = {
    LD_LIBRARY_PATH: dirname(join(root, library)),
    SYSTEMD_UNIT_PATH: [cwd, join(root, 'lib/systemd/system'), join(root, 'usr/lib/systemd/system')].join(':'),
  };
  analyze = (...args: string[]) => run(join(root, 'usr/bin/systemd-analyze'), args, { cwd, env });
});

test('systemd has nothing to say against the units', async () => {
  expect(await analyze('verify', '--man=no', '--recursive-errors=no', ...units)).toEqual({
    code: 0,
    stdout: '',
    stderr: '',
  });
});

test.each(services)('%s has an exposure of 2.0 or less, and starts a command that exists', async (name) => {
  expect(await analyze('security', '--offline=yes', '--threshold=20', name)).toMatchObject({ code: 0 });
  const [program, command, ...rest] = /(?<=^ExecStart=).*/m.exec(textOf(name))[0].split(' ');
  if (program === 'envoy') {
    const empty = join(scratch({ 'envoy.json': '{}' }), 'envoy.json');
    const flags = [command, empty, ...rest.slice(1), '--mode', 'validate'];
    expect(await run(await envoyProgram(), flags)).toMatchObject({ code: 0 });
  } else expect((await castellan([command, '--help'])).stdout).toContain(`Usage: castellan ${command}`);
});
