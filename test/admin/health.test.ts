import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { caStatus } from '../../src/admin/status.js';
import { check } from '../../src/app/check.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { DAY, MINUTE } from '../../src/runtime/time.js';
import { scratch } from '../support/directory.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { freePort } from '../support/process.js';
import { deployment } from '../support/replicas.js';

const failures = async (core) =>
  (await check(core)).filter(({ result }) => result === 'failed').map(({ name, detail }) => `${name}: ${detail}`);

const underIntermediate = (days: number) =>
  deployment({ authority: { mode: 'intermediate', directory: scratch(cacerts(makeCa({ days }, makeCa()))) } });

test('a sound CA passes the same checks in status and in check, and has no problem', async () => {
  const { start, command } = deployment();
  const ca = await start();
  await ca.tick(5 * MINUTE);
  const { checks, problems } = await caStatus(await command());
  expect(checks.map(({ name, result }) => `${result} ${name}`)).toEqual(
    ['store', 'trial leaf', 'keys', 'ledger', 'clock', 'rotation'].map((name) => `ok ${name}`),
  );
  expect(await check(await command())).toEqual(expect.arrayContaining(checks));
  expect([problems, await ca.problems()]).toEqual([[], []]);
});

test('with its key gone and no server running, status and check both say that the CA cannot sign', async () => {
  const { command, dataDir } = deployment();
  await ensureRecord(await command());
  rmSync(join(dataDir, 'keys'), { recursive: true });
  expect((await caStatus(await command())).problems).toEqual([expect.stringContaining('cannot open the CA key')]);
  expect(await failures(await command())).toEqual([expect.stringMatching(/^trial leaf: cannot open the CA key/)]);
});

test('an expired chain shows in readiness, the metrics, the status page, status and check', async () => {
  const { start, command, clock } = underIntermediate(30);
  const ca = await start();
  clock.advance(31 * DAY);
  await ca.tick();
  expect(await ca.text('/readyz')).toBe('the CA certificate has expired\n');
  expect(await ca.metric('castellan_ready')).toBe(0);
  expect(await ca.text('/status')).toContain('the CA certificate has expired');
  expect((await caStatus(await command())).problems).toContainEqual(
    expect.stringContaining('the CA certificate has expired'),
  );
  expect(await failures(await command())).toContainEqual(expect.stringMatching(/^trial leaf: .*expired/));
});

test.each([
  [365, 290, false],
  [365, 293, true],
  [60, 41, false],
  [60, 49, true],
  [2, 0, true],
])('an intermediate of %i days, after %i of them, raises the rotation alarm: %s', async (days, age, raised) => {
  const { command, clock } = underIntermediate(days);
  const record = await ensureRecord(await command());
  clock.advance(age * DAY);
  const { alarm } = await (await command()).rotation.plan(record);
  expect(alarm).toEqual(
    raised ? expect.stringMatching(/^the intermediate ".*" expires at .*; renew it in the CA directory$/) : undefined,
  );
});

test('check fails on a store or a ledger that takes no writes, and on revocations that cannot be read', async () => {
  const core = await deployment().command();
  const full = () => Promise.reject(new Error('database or disk is full'));
  expect(await failures({ ...core, store: { ...core.store, put: full } })).toEqual(['store: database or disk is full']);
  expect(await failures({ ...core, ledger: { ...core.ledger, probe: full } })).toEqual([
    'ledger: database or disk is full',
  ]);
  expect(await core.store.kinds()).toEqual([]);
  await core.store.put('revocations', 'all', '{');
  expect(await failures(core)).toEqual([expect.stringMatching(/^store: cannot read the stored record revocations/)]);
});

test('check fails on an audit file that cannot be opened', async () => {
  const file = join(scratch({ taken: '' }), 'taken', 'audit.log');
  expect(await failures(await deployment().command({ audit: { file } }))).toEqual([
    expect.stringMatching(/^audit.file: cannot open the audit log .*ENOTDIR/),
  ]);
});

test('check fails on an address that another program holds, and passes beside its own server', async () => {
  const [server, http] = [{ listen: `127.0.0.1:${await freePort()}` }, { listen: `127.0.0.1:${await freePort()}` }];
  const { start, command } = deployment({ server, http });
  const ca = await start();
  expect(await failures(await command())).toEqual([]);
  await ca.stop();

  const other = createServer().listen(Number(server.listen.split(':')[1]), '127.0.0.1');
  onTestFinished(() => void other.close());
  await once(other, 'listening');
  expect(await failures(await command())).toEqual([
    expect.stringMatching(/^server.listen: cannot listen on .*EADDRINUSE/),
  ]);
});
