import { expect, test, vi } from 'vitest';
import { listHolders } from '../../src/admin/holders.js';
import { previewEmergency, rotate, rotateInEmergency, showRotation } from '../../src/admin/rotation.js';
import { openAuthority } from '../../src/ca/authority.js';
import { holderReporter } from '../../src/ca/holders/reporter.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { newLineage } from '../../src/pki/serial.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { DAY, formatTime, HOUR, MINUTE } from '../../src/runtime/time.js';
import { API, WEB } from '../support/castellan.js';
import { movableClock, openTestCore } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { rootsFile, startSigner } from '../support/signer.js';

const csr = readCsr(await createCsr(localSigner(await generateKey('P-256'))));

/** A CA whose store has a clock and no ledger. test/integration/mesh/stores.test.ts has servers on the real one. */
async function setUp(settings = {}, clock = movableClock()) {
  const core = { ...(await openTestCore(settings, { clock })), ledger: undefined };
  core.store.now = async () => clock.steady();
  const authority = await openAuthority(core);
  const grantTo = (id: string, ttl = HOUR) => authority.issue({ id, hosts: [], csr, lineage: newLineage(), ttl });

  async function startReplica() {
    const reporter = holderReporter(core, authority);
    await reporter.report();
    async function issue(id: string, ttl?: number) {
      const grant = await grantTo(id, ttl);
      reporter.add(id, grant);
      return grant;
    }
    return { ...reporter, issue };
  }
  const list = (query = {}) => listHolders(core, { limit: 100, ...query });
  return {
    core,
    clock,
    authority,
    grantTo,
    startReplica,
    list,
    ids: async () => (await list()).holders.map(({ id }) => id),
    gaps: async () => (await list()).notCovered.filter((text) => text.startsWith('until ')),
    horizon: () => formatTime(authority.view().record.horizon),
    stored: () => core.store.get('holders', 'summary'),
  };
}

test('the list joins what every replica has issued, outlives them, and ends with the certificates', async () => {
  const { clock, startReplica, list, ids, gaps } = await setUp();
  const [a, b] = [await startReplica(), await startReplica()];
  const long = await a.issue(WEB, 2 * HOUR);
  await b.issue(API);
  clock.advance(5000);
  const latest = await b.issue(WEB);
  expect((await list()).notCovered).toContainEqual(expect.stringMatching(/^certificates issued after \S+ may not be/));
  await Promise.all([a.close(), b.close()]);

  const times = { issuedAt: formatTime(latest.issuedAt), notAfter: formatTime(long.notAfter) };
  const root = { sha256: long.trust.roots[0].fingerprint, role: 'signing' };
  expect(await list()).toMatchObject({
    holders: [{ id: WEB, root, ...times }, { id: API }],
    notCovered: [expect.stringContaining('no serials or counts')],
  });
  expect(await list({ limit: 1 })).toMatchObject({ holders: [{ id: WEB }], more: true });
  expect(await list({ id: API })).toMatchObject({ holders: [{ id: API }], more: false });

  await startReplica();
  expect([await ids(), await gaps()]).toEqual([[WEB, API], []]);
  clock.advance(1.5 * HOUR);
  expect(await ids()).toEqual([WEB]);
});

test('new holders share one write, and renewals wait for the heartbeat', async () => {
  const { core, clock, startReplica, ids } = await setUp();
  const replica = await startReplica();
  const put = vi.spyOn(core.store, 'put');
  const writes = () => put.mock.calls.filter(([kind]) => kind === 'holders').length;
  for (let n = 0; n < 50; n++) await replica.issue(`${WEB}-${n}`);
  expect(writes()).toBe(0);
  await replica.report();
  expect([writes(), (await ids()).length]).toEqual([1, 50]);

  await replica.issue(`${WEB}-0`);
  await replica.report();
  expect(writes()).toBe(1);
  clock.advance(MINUTE);
  await replica.report();
  expect([writes(), (await ids())[0]]).toEqual([2, `${WEB}-0`]);
});

test('the status says who is under which root, through a rotation and an emergency', async () => {
  const { core, clock, authority, startReplica, list } = await setUp({ rotation: { minWait: '1m' } });
  const replica = await startReplica();
  async function after(change: Promise<unknown>, id: string) {
    await change;
    await authority.followRecord();
    await replica.issue(id, DAY);
    await replica.report();
    return showRotation(core);
  }
  await replica.issue(WEB);
  const publishing = await after(rotate(core, 'start'), API);
  expect(publishing.holders).toEqual([{ id: WEB, notAfter: expect.any(String) }]);
  expect(publishing.identitiesByRoot).toMatchObject([{ role: 'signing', identities: 2 }]);

  clock.advance(2 * HOUR);
  const retiring = await after(rotate(core, 'step'), WEB);
  expect(retiring).toMatchObject({ phase: 'retiring', holders: [{ id: API }] });
  expect((await list()).holders).toMatchObject([
    { id: WEB, root: { role: 'signing', sha256: retiring.signing[0].sha256 } },
    { id: API, root: { role: 'outgoing', sha256: publishing.signing[0].sha256 } },
  ]);

  const preview = await previewEmergency(core, { keepNew: true });
  expect(preview.holders.map(({ id }) => id)).toEqual([WEB, API]);
  await rotateInEmergency(core, { epoch: preview.epoch, keepNew: true });
  expect((await list({ id: API })).holders).toMatchObject([{ root: { role: 'former' } }]);
});

test("an RA's leaf is listed under the root that its upstream chose", async () => {
  const [clock, first, second] = [movableClock(), makeCa({}, makeCa()), makeCa({}, makeCa())];
  const signer = await startSigner(clock, first);
  const authority = { ...signer.ra, roots: rootsFile(first.root + second.root) };
  const { startReplica, list } = await setUp({ authority }, clock);
  const replica = await startReplica();
  await replica.issue(WEB);
  signer.ca = second;
  await replica.issue(API);
  await replica.close();
  const roots = Object.fromEntries((await list()).holders.map(({ id, root }) => [id, root.sha256]));
  const [one, two] = readCertificates(first.root + second.root);
  expect(roots).toEqual({ [WEB]: one.fingerprint, [API]: two.fingerprint });
});

test('a replica that is killed is named, until whatever it issued has expired', async () => {
  const { clock, startReplica, ids, gaps, horizon } = await setUp();
  const [killed, survivor] = [await startReplica(), await startReplica()];
  await killed.issue(WEB);
  clock.advance(3 * MINUTE);
  await survivor.report();
  const gap = new RegExp(`^until ${horizon()} it may lack whatever \\S+ issued after`);
  expect([await ids(), await gaps()]).toEqual([[], [expect.stringMatching(gap)]]);

  clock.advance(2 * HOUR);
  await survivor.issue(API);
  await survivor.report();
  expect([await ids(), await gaps()]).toEqual([[API], []]);
});

test('a replica that could not write reports it all later, and that closes its gap', async () => {
  const { core, clock, startReplica, ids, gaps } = await setUp();
  const replica = await startReplica();
  await replica.issue(WEB);
  clock.advance(5 * MINUTE);
  const put = vi.spyOn(core.store, 'put').mockRejectedValue(new Error('the store is down'));
  await expect(replica.report()).rejects.toThrow('the store is down');
  expect(await gaps()).toContainEqual(expect.stringContaining('when it last reported'));
  put.mockRestore();
  await replica.report();
  expect([await ids(), await gaps()]).toEqual([[WEB], []]);
});

test('certificates from a time when nobody reported are admitted to be missing', async () => {
  const { clock, grantTo, startReplica, gaps, horizon } = await setUp();
  // First as in an upgrade, and then as after a rollback to the earlier release.
  for (const _ of ['no summary', 'an old summary']) {
    await grantTo(WEB);
    const expected = [expect.stringContaining(`until ${horizon()} it may lack certificates that no replica reported`)];
    expect(await gaps()).toEqual(expected);
    const replica = await startReplica();
    expect(await gaps()).toEqual(expected);
    await replica.close();
    clock.advance(2 * HOUR);
    expect(await gaps()).toEqual([]);
  }
});

test('so are those in a summary that was rolled back under a running replica', async () => {
  const { core, clock, startReplica, ids, gaps, stored } = await setUp();
  const replica = await startReplica();
  const early = await stored();
  await replica.issue(WEB);
  clock.advance(MINUTE);
  await replica.report();
  await core.store.put('holders', 'summary', early.value, (await stored()).version);
  clock.advance(MINUTE);
  await replica.report();
  expect([await ids(), await gaps()]).toEqual([[], [expect.stringContaining('no replica reported')]]);
});

test('a clock that leaps ahead erases no holder', async () => {
  const { clock, startReplica, ids } = await setUp();
  const replica = await startReplica();
  await replica.issue(WEB);
  clock.leap(30 * DAY);
  await replica.close();
  clock.leap(-30 * DAY);
  expect(await ids()).toEqual([WEB]);
});

test('the summary is bounded, keeps the holders that expire last, and says that it is full', async () => {
  const { grantTo, startReplica, list, gaps, stored } = await setUp();
  const [replica, grant] = [await startReplica(), await grantTo(WEB)];
  const idOf = (n: number) => `spiffe://cluster.local/ns/namespace-${n}/sa/account`.padEnd(60, 'x');
  for (let n = 0; n < 25_000; n++) replica.add(idOf(n), { ...grant, notAfter: grant.notAfter - n });
  await replica.report();
  expect(Buffer.byteLength((await stored()).value)).toBeLessThan(769 * 1024);
  const { holders } = await list({ limit: 25_000 });
  expect(holders.length).toBeGreaterThan(8000);
  expect(holders.map(({ id }) => id)).toEqual(holders.map((_, n) => idOf(n)));
  expect(await gaps()).toEqual([expect.stringContaining('had no room for')]);
});

test('a crash loop leaves a bounded list of replicas, and still a gap for the rest', async () => {
  const { clock, startReplica, gaps } = await setUp();
  await (await startReplica()).issue(WEB, DAY);
  for (let n = 0; n < 30; n++, clock.advance(5 * MINUTE)) await startReplica();
  expect(await gaps()).toHaveLength(21);
});

test('a summary of a later format is left alone, and stops no rotation', async () => {
  const { core, startReplica, list, stored } = await setUp();
  await core.store.put('holders', 'summary', '{"format":2}');
  await expect(startReplica()).rejects.toThrow('cannot read the stored record holders/summary');
  await expect(list()).rejects.toThrow('cannot read the stored record holders/summary');
  expect(await rotate(core, 'start')).toMatchObject({
    took: 'start',
    notCovered: [expect.stringContaining('upgrade Castellan')],
  });
  expect((await stored()).value).toBe('{"format":2}');
});

test('a replica that has found a fork writes nothing', async () => {
  const { core, startReplica, stored } = await setUp();
  const replica = await startReplica();
  const before = await stored();
  await replica.issue(WEB);
  core.memory.forked = true;
  await replica.close();
  expect(await stored()).toEqual(before);
});
