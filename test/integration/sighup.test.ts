import { appendFileSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { launchAgent, startAgentCa } from '../support/agent.js';
import { API, BIN, jsonLines, startServer, WEB, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { launch } from '../support/process.js';

const callers = (file: string) =>
  jsonLines(readFileSync(file, 'utf8')).flatMap(({ id }) => ([WEB, API].includes(id) ? [id] : []));
const logged = (server, pattern: RegExp) => server.until(() => server.log().find(({ msg }) => pattern.test(msg)));

/** An environment in which a process sends itself SIGHUP as it first imports `module`, which is before it has started. */
function hangingUpAt(module: string) {
  const directory = scratch({
    'register.mjs': "import { register } from 'node:module'; register('./hooks.mjs', import.meta.url);",
    'hooks.mjs': `
      import { existsSync, writeFileSync } from 'node:fs';
      const sent = new URL('./sent', import.meta.url);
      export function load(url, context, next) {
        if (url.endsWith('${module}') && !existsSync(sent)) {
          writeFileSync(sent, '');
          process.kill(process.pid, 'SIGHUP');
        }
        return next(url, context);
      }`,
  });
  const env = { ...process.env, NODE_OPTIONS: `--import ${pathToFileURL(join(directory, 'register.mjs'))}` };
  return { env, sent: () => readFileSync(join(directory, 'sent'), 'utf8') === '' };
}

test.each([1, 2])('with %i workers, SIGHUP to every process reopens the audit file and ends none', async (workers) => {
  const file = join(scratch(), 'audit.log');
  const server = await startServer(writeConfig({ audit: { file }, server: { workers } }), { detached: true });
  await server.request({ token: 'web-token' });
  await expect.poll(() => callers(file)).toEqual([WEB]);
  renameSync(file, `${file}.1`);
  process.kill(-server.child.pid, 'SIGHUP');
  await logged(server, /reopened the audit file/);
  await server.request({ token: 'api-token' });
  await expect.poll(() => callers(file)).toEqual([API]);
  expect(callers(`${file}.1`)).toEqual([WEB]);
  expect(server.log().filter(({ topic, msg }) => topic === 'workers' || /settings/.test(msg))).toEqual([]);

  renameSync(file, `${file}.2`);
  mkdirSync(file);
  appendFileSync(server.config, 'log: { level: debug }\n');
  server.child.kill('SIGHUP');
  await logged(server, /still go to the file that was open/);
  await logged(server, /restart to apply/);
  await server.request({ token: 'web-token' });
  await expect.poll(() => callers(`${file}.2`)).toEqual([API, WEB]);
  expect(await server.stop()).toBe(0);
});

test.each([
  ['the server', '/cli/serve.js', 1],
  ['a worker', '/workers/worker.js', 2],
])('SIGHUP while %s is loading does not stop the start', async (_who, module, workers) => {
  const { env, sent } = hangingUpAt(module);
  const server = await startServer(writeConfig({ server: { workers } }), { env });
  expect(sent()).toBe(true);
  expect((await server.request()).id).toBe(WEB);
  expect(await server.stop()).toBe(0);
});

test('an agent outlives SIGHUP, from the time that it loads, and warns of settings that it has not applied', async () => {
  const ca = await startAgentCa();
  const config = join(scratch({ settings: JSON.stringify(await ca.enrolling()) }), 'settings');
  const agent = launchAgent(['--config', config], hangingUpAt('/cli/agent.js'));
  await agent.logged('rereading the token and CA files');
  await agent.logged('enrolled');
  writeFileSync(config, 'servers: [');
  agent.child.kill('SIGHUP');
  await agent.logged('the settings cannot be read, so a restart would fail');
  expect(await agent.stop()).toBe(0);
});

test('SIGHUP still ends a command that is not a daemon', async () => {
  const command = launch(process.execPath, [BIN, 'status', '--config', writeConfig()], hangingUpAt('/cli/status.js'));
  await command.exited;
  expect(command.child.signalCode).toBe('SIGHUP');
});
