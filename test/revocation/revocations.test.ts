import { expect, test, vi } from 'vitest';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { lineageOfSerial } from '../../src/pki/serial.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { listRevocations, revoke, undoRevocation } from '../../src/revocation/revocations.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { startStandIn } from '../support/api-server-stand-in.js';
import { API, WEB, writeConfig } from '../support/castellan.js';
import { admin, adminJson, castellan } from '../support/command.js';
import { startGcp } from '../support/gcp.js';
import { openTestCa } from '../support/pipeline.js';
import { startSigner } from '../support/signer.js';

const REVOKED = 'denied revoked';
const RA = 'spiffe://cluster.local/ra';
const byId = (target) => ({ by: 'id' as const, target, revokedAt: 0 });
const bySerial = ({ chain: [{ serial }] }) => ({
  by: 'serial' as const,
  target: serial,
  lineage: lineageOfSerial(serial),
  revokedAt: 0,
});

test('`revoke --serial` stops one machine on every replica, spares others with its ID, and can be undone', async () => {
  const one = await openTestCa();
  const { dataDir } = one.core.config;
  const replicas = [one, await openTestCa({ dataDir })];
  const config = writeConfig({ dataDir });
  const [first, neighbour] = [await one.enrol(WEB), await one.enrol(WEB)];
  const holding = await one.ask({ holding: first });
  const { serial } = first.chain[0];

  await admin(config, 'revoke', '--serial', serial.toUpperCase().replace(/..(?!$)/g, '$&:'), '--reason', 'stolen');
  for (const { outcome } of replicas) {
    await expect.poll(() => outcome({ holding })).toBe(REVOKED);
    expect(await outcome({ holding: neighbour })).toBe('issued');
  }
  expect(await adminJson(config, 'revoke', '--list')).toMatchObject([{ serial, reason: 'stolen' }]);
  await admin(config, 'revoke', '--undo', '--serial', holding.chain[0].serial);
  for (const { outcome } of replicas) await expect.poll(() => outcome({ holding })).toBe('issued');
});

test('`revoke` changes nothing when it is not clear what to revoke', async () => {
  const { core } = await openTestCa();
  const config = writeConfig({ dataDir: core.config.dataDir });
  const cases = [
    [[], 2, /give --id, --serial or --list/],
    [['--id', WEB, '--id', API], 2, /one at a time/],
    [['--id', 'spiffe://other.example/web'], 2, /outside trust domain/],
    [['--serial', 'abcd'], 1, /ledger has no certificate abcd/],
    [['--undo', '--id', WEB], 1, /is not revoked/],
  ] as const;
  for (const [args, code, message] of cases) {
    expect(await castellan(['revoke', ...args, '--config', config])).toMatchObject({
      code,
      stderr: expect.stringMatching(message),
    });
  }
  expect(await listRevocations(core.store)).toEqual([]);
});

test('an RA with no ledger refuses to revoke by serial, which would not stop the holder', async () => {
  const { kubeconfig, seen } = await startStandIn(({ reply }) => reply(404, { reason: 'NotFound' }));
  const authority = (await startSigner()).ra;
  const config = writeConfig({ authority, store: { type: 'kubernetes' }, kubernetes: { kubeconfig } });
  expect(await castellan(['revoke', '--serial', 'abcd', '--config', config])).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/no ledger.*revoke by --id/),
  });
  expect(seen.exchanges.filter(({ request }) => request.method !== 'GET')).toEqual([]);
});

test("a revoked ID gets nothing by token, by certificate, through an RA or from the CA's own controllers", async () => {
  const { core, enrol, joinToken, outcome, pipeline } = await openTestCa({
    policy: [{ id: RA, mayActFor: [WEB, API] }],
  });
  const [holding, ra, token] = [await enrol(WEB), await enrol(RA), await joinToken(WEB)];
  await revoke(core.store, byId(WEB));
  await expect.poll(() => outcome({ token: 'web-token' })).toBe(REVOKED);
  for (const request of [{ holding }, { token }, { holding: ra, impersonate: WEB }])
    expect(await outcome(request)).toBe(REVOKED);
  const csr = readCsr(await createCsr(localSigner(await generateKey('P-256'))));
  await expect(pipeline.own('test', 'test', { id: WEB, hosts: [], csr, ttl: 0 })).rejects.toMatchObject({
    reason: 'revoked',
  });
  expect(await outcome({ holding: ra, impersonate: API })).toBe('issued');

  await undoRevocation(core.store, { target: WEB });
  await expect.poll(() => outcome({ token })).toBe('issued');
});

test.each([
  ['ID', () => byId(RA)],
  ['serial', bySerial],
])('an RA that is revoked by %s can act for nobody', async (_by, entryFor) => {
  const { core, enrol, outcome } = await openTestCa({ policy: [{ id: RA, mayActFor: [WEB] }] });
  const holding = await enrol(RA);
  await revoke(core.store, entryFor(holding));
  await expect.poll(() => outcome({ holding, impersonate: WEB })).toBe(REVOKED);
});

test('enrolling again, or waiting for the grace period, does not undo a revocation', async () => {
  const gcp = await startGcp();
  const { core, ask, outcome, clock } = await openTestCa({
    verifiers: [{ ...gcp.verifier, id: WEB }, { type: 'client-certificate' }],
  });
  const holding = await ask({ token: gcp.token() });
  await revoke(core.store, bySerial(holding));
  await expect.poll(() => outcome({ holding })).toBe(REVOKED);
  expect(await outcome({ token: gcp.token() })).toBe(REVOKED);
  expect(await outcome({ token: gcp.token({}, { instance_id: '2' }) })).toBe('issued');
  clock.advance(2 * DAY);
  expect(await outcome({ holding })).toBe(REVOKED);
});

test('a replica that cannot read the list keeps its copy, shortens certificates, and in the end stops', async () => {
  const { core, ask, outcome, clock, tick } = await openTestCa();
  await revoke(core.store, byId(API));
  await expect.poll(() => outcome({ token: 'api-token' })).toBe(REVOKED);
  const get = core.store.get;
  const broken = vi
    .spyOn(core.store, 'get')
    .mockImplementation((kind, name) => (kind === 'revocations' ? Promise.reject(new Error('down')) : get(kind, name)));
  await tick();
  expect(core.problems.current().has('revocations')).toBe(true);
  const cutOff = clock();

  clock.advance(20 * HOUR);
  expect(await outcome({ token: 'api-token' })).toBe(REVOKED);
  expect((await ask({ token: 'web-token' })).chain[0].notAfter).toBeLessThanOrEqual(cutOff + 1.1 * DAY + 1000);
  clock.advance(7 * HOUR);
  expect(await outcome({ token: 'web-token' })).toBe('unavailable revocations_unavailable');
  broken.mockRestore();
  await expect.poll(() => outcome({ token: 'web-token' })).toBe('issued');
});

test('a replica does not start without the list', async () => {
  const { core } = await openTestCa();
  await core.store.put('revocations', 'all', '{"format":2}');
  await expect(openTestCa({ dataDir: core.config.dataDir })).rejects.toThrow(
    /cannot read the stored record revocations/,
  );
});

test('concurrent revocations are all kept, each once, and a full list loses nothing', async () => {
  const { core } = await openTestCa();
  const ids = Array.from({ length: 10 }, (_, n) => `${WEB}-${n}`);
  await Promise.all([...ids, ...ids].map((id) => revoke(core.store, byId(id))));
  await expect(revoke(core.store, { ...byId(API), reason: 'x'.repeat(512 * 1024) })).rejects.toThrow(/list is full/);
  expect((await listRevocations(core.store)).map(({ target }) => target).sort()).toEqual(ids);
});
