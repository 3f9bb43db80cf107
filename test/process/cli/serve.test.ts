import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { admin, BIN, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { mustRun } from '../../support/process.js';
import { bearer, createCertificate, dial } from '../../support/wire.js';

test('the commands that serve prints enrol a workload', async () => {
  const config = writeConfig({}, scratch(), "it's a $HOME.yaml");
  const server = await startServer(config, { env: { ...process.env, npm_command: undefined } });
  const [commands] = await server.until(() => /TOKEN=.*\n.*enroll.*\n/.exec(server.output.stderr));
  const script = `castellan() { "$0" "$BIN" "$@"; }\n${commands}`;
  const options = { cwd: scratch(), env: { ...process.env, BIN } };
  expect(await mustRun('sh', ['-ec', script, process.execPath], options)).toContain(`Enrolled ${WEB}`);
  expect(await server.stop('SIGINT')).toBe(0);
});

test('each decision is one audit line, and no token or key is in any output', async () => {
  const server = await startServer(writeConfig({ log: { level: 'debug' } }));
  const token = await admin(server.config, 'token', 'create', '--id', WEB);
  const [, name, secret] = token.split('.');
  const { chain } = await server.request({ token });
  const session = await dial(server);
  for (const wrong of [`${token}x`, 'web-token-x', 'web-token\u00e9'])
    await createCertificate(session, {}, bearer(wrong));
  await createCertificate(session, { metadata: { ImpersonatedIdentity: 'a\n{"audit":"issued"}' } });
  const metrics = await server.text('/metrics');
  const data = join(dirname(server.config), 'castellan-data');
  await server.stop();

  expect(server.audit()).toMatchObject([
    { audit: 'issued', id: WEB, serial: chain[0].serial, verifier: 'join-token', principal: `join-token:${name}` },
    { audit: 'refused', reason: 'token_malformed' },
    { audit: 'refused', reason: 'credential_unknown' },
    { audit: 'refused', reason: 'credential_missing' },
    { audit: 'refused', reason: 'identity_invalid', caller: WEB },
  ]);
  const key = readFileSync(join(data, 'keys', readdirSync(join(data, 'keys'))[0]), 'utf8');
  const stored = ['state.db', 'ledger.db'].map((file) => readFileSync(join(data, file), 'latin1'));
  const written = [server.output.stdout, server.output.stderr, metrics, ...stored].join('\n');
  expect([secret, 'web-token', key.split('\n')[2]].filter((text) => written.includes(text))).toEqual([]);
});

/** Opens a call whose message is sent only at `finish`. */
function holdCall(session) {
  let finish;
  const held = new Promise((resolve) => {
    finish = resolve;
  });
  return { reply: createCertificate(session, {}, undefined, held), finish };
}

test('on SIGTERM it turns unready and takes no more, answers the call under way, and exits 0', async () => {
  const server = await startServer(writeConfig({ server: { drainTimeout: '2m' } }));
  const session = await dial(server);
  const { reply, finish } = holdCall(session);
  await createCertificate(session);

  const goneAway = once(session, 'goaway');
  const exited = server.stop();
  await goneAway;
  expect(await server.text('/readyz')).toBe('the CA is stopping\n');
  await expect(dial(server)).rejects.toThrow('ECONNREFUSED');
  finish();
  expect(await reply).toMatchObject({ code: 0, certChain: { length: 2 } });
  expect(await exited).toBe(0);
  expect(server.audit()).toHaveLength(2);
});

test('on SIGTERM it also answers a call on a connection that was already closing for its age', async () => {
  const server = await startServer(writeConfig({ server: { drainTimeout: '2m', maxConnectionAge: '2s' } }));
  const session = await dial(server);
  const { reply, finish } = holdCall(session);
  await once(session, 'goaway');

  const exited = server.stop();
  await server.until(async () => (await server.text('/readyz')) === 'the CA is stopping\n');
  finish();
  expect(await reply).toMatchObject({ code: 0 });
  expect(await exited).toBe(0);
});

test('a call that never ends holds the exit only for drainTimeout', async () => {
  const server = await startServer(writeConfig({ server: { drainTimeout: '0s' } }));
  const session = await dial(server);
  createCertificate(session, {}, undefined, new Promise(() => {})).catch(() => {});
  await createCertificate(session);
  expect(await server.stop()).toBe(0);
});
