import { beforeAll, describe, expect, test, vi } from 'vitest';
import { z } from 'zod';
import { countMachines } from '../../src/admin/fleet.js';
import { forgetMachines, listMachines } from '../../src/admin/machines.js';
import { addRevocation } from '../../src/admin/revocations.js';
import { listTokens } from '../../src/admin/tokens.js';
import { startFleetMetrics } from '../../src/app/fleet.js';
import { prune } from '../../src/app/upkeep.js';
import { outboxIn } from '../../src/audit/outbox.js';
import { outboxDrain } from '../../src/audit/outbox-drain.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { withReport } from '../../src/ca/holders/merge.js';
import { holdingsOf, NO_HOLDERS } from '../../src/ca/holders/record.js';
import { noteStamp, notesOf } from '../../src/ca/replica-notes.js';
import { readCaFiles } from '../../src/ca/sources/ca-files.js';
import { verifyChecksums } from '../../src/distribution/checksums.js';
import { joinTokens } from '../../src/enrolment/join-tokens.js';
import { configMapController } from '../../src/istio/controllers/config-maps.js';
import { inform } from '../../src/kubernetes/informer.js';
import { createCrl, readCrls } from '../../src/pki/crl.js';
import { entriesOf } from '../../src/revocation/crl/entries.js';
import { ownCrl } from '../../src/revocation/crl/own.js';
import { SLICE } from '../../src/runtime/slices.js';
import { DAY } from '../../src/runtime/time.js';
import { crlService } from '../../src/server/crl-service.js';
import { createMetrics } from '../../src/server/metrics.js';
import { applyChanges } from '../../src/store/batches.js';
import { API, WEB } from '../support/castellan.js';
import { openTestCore, testContext } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { countPerTurn } from '../support/turns.js';

// No background work may hold the event loop for long. These count what is done in one turn; bench/upkeep.ts times it.

const MANY = 2500;
const MOST_RECORDS = 1000;
const many = (make) => Array.from({ length: MANY }, (_, n) => make(n));
const nameOf = (n: number) => n.toString(16).padStart(16, '0');

async function expectSlices(work: Parameters<typeof countPerTurn>[0], limit: number = SLICE.items) {
  const { total, most } = await countPerTurn(work);
  expect(total).toBeGreaterThanOrEqual(MANY);
  expect(most).toBeLessThanOrEqual(limit);
}

async function crowdedCore() {
  const core = await openTestCore();
  await ensureRecord(core);
  const fill = (kind, make) =>
    applyChanges(
      core.store,
      kind,
      many((n) => ({ name: nameOf(n), value: JSON.stringify({ format: 1, ...make(n) }) })),
    );
  const expiresAt = (n: number) => (n % 5 === 0 ? Date.now() + DAY : 0);
  const terms = { id: WEB, sha256: '', pins: [], uses: 1, spentBy: [], revoked: false };
  await fill('join-token', (n) => ({ ...terms, createdAt: MANY - n, expiresAt: expiresAt(n) }));
  await fill('token-attributes', (n) => ({ attributes: {}, expiresAt: expiresAt(n) }));
  await fill('signer', (n) => ({ subject: '', notAfter: expiresAt(n) }));
  const machine = { id: WEB, principal: '', keys: [], seenAt: Date.now() };
  await fill('enrolment', (n) => ({ ...machine, attributes: { instanceId: `i-${n}` }, enrolledAt: MANY - n }));
  await fill('renewals', (n) => ({ enrolledAt: MANY - n, presented: [] }));
  return core;
}

/** The store, with a count of the records that are read from it. */
function counting(store, count) {
  const counted = (rows) => count(rows.length) ?? rows;
  return {
    ...store,
    list: (...args) => store.list(...args).then(counted),
    page: (...args) => store.page(...args).then(counted),
    scan:
      store.scan &&
      async function* (...args) {
        for await (const batch of store.scan(...args)) yield counted(batch);
      },
  };
}

test('expired tokens and signers are deleted a batch to a turn and a commit, and the others stay', async () => {
  const core = await crowdedCore();
  const deleteOne = vi.spyOn(core.store, 'delete');
  await expectSlices((count) => prune({ ...core, store: counting(core.store, count) }, Date.now()), MOST_RECORDS);
  expect(deleteOne).not.toHaveBeenCalled();
  for (const kind of ['join-token', 'token-attributes', 'signer'])
    expect(await core.store.list(kind)).toHaveLength(MANY / 5);
});

test('a token that changes between its reading and its deletion stays', async () => {
  const core = await crowdedCore();
  const tokens = joinTokens(core.store);
  const { apply } = core.store;
  vi.spyOn(core.store, 'apply').mockImplementationOnce(async (...args) => {
    await tokens.update(nameOf(1), (token) => ({ ...token, revoked: true }));
    return apply(...args);
  });
  await prune(core, Date.now());
  expect([(await tokens.get(nameOf(1)))?.name, await tokens.get(nameOf(2))]).toEqual([nameOf(1), undefined]);
});

describe('with many machines and tokens', () => {
  let core;
  beforeAll(async () => {
    core = await crowdedCore();
  });

  test.each([
    ['the count of machines', countMachines],
    ['the count in a store with no scan', (ca) => countMachines({ ...ca, store: { ...ca.store, scan: undefined } })],
    ['machines list', listMachines],
    ['a long page of machines list', (ca) => listMachines(ca, { limit: MANY })],
    [
      'machines forget, by instance ID',
      (ca) => expect(forgetMachines(ca, { name: 'i-none' })).rejects.toThrow('no machine'),
    ],
    ['machines forget --idle', (ca) => forgetMachines(ca, { idle: DAY })],
    ['token list', listTokens],
    ['revoke, of an unknown ID', (ca) => addRevocation(ca, { id: API })],
  ])('%s reads a batch in each turn', (_, work) =>
    expectSlices((count) => work({ ...core, store: counting(core.store, count) }), MOST_RECORDS),
  );

  test('a scan that wants no record still ends a batch every so often', async () => {
    const batches = [];
    for await (const batch of core.store.scan('renewals', { containing: 'superseded' })) batches.push(batch);
    expect(batches).toEqual([[], [], []]);
  });

  test('long lists are whole, and in order', async () => {
    const newestLast = many(nameOf).reverse();
    expect((await listTokens(core)).map(({ name }) => name)).toEqual(newestLast);
    expect((await listMachines(core)).map(({ name }) => name)).toEqual(newestLast);
    expect((await listMachines(core, { limit: 1200 })).map(({ name }) => name)).toEqual(newestLast.slice(0, 1200));
  });

  test('the start does not wait for the count of machines, and the stop does', async () => {
    const [metrics, stops] = [createMetrics(), []];
    const counted = async () =>
      /state="enrolled"} (\d+)/.exec(await metrics.registry.getSingleMetricAsString('castellan_machines'))?.[1];
    await startFleetMetrics({ core, metrics, cleanup: { add: (stop) => stops.push(stop) } });
    expect(await counted()).toBeUndefined();
    await Promise.all(stops.map((stop) => stop()));
    expect(await counted()).toBe(String(MANY));
  });

  test('the audit outbox is written in slices', async () => {
    await outboxIn(core.store).update('all', () => ({
      entries: many((n) => ({ id: `${n}`, line: '{}' })),
      dropped: 0,
    }));
    await expectSlices((count) => outboxDrain(core.store, { write: () => count(), flush: () => true }, Date.now)());
  });
});

describe('a long CRL', () => {
  const now = Date.now();
  const bundle = () => readCaFiles(cacerts(makeCa()), { origin: '', trustDomain: 'cluster.local', now: Date.now() });
  const serialOf = (n: number) => (0x100000 + n).toString(16);

  test('is encoded in slices', () =>
    expectSlices((count) => {
      const entries = many((n) => ({
        serial: serialOf(n),
        get at() {
          return count() ?? now;
        },
      }));
      return ownCrl(bundle(), { entries, now, maxTtl: DAY });
    }));

  test('is read in slices, once', async () => {
    const revoked = many((n) => ({ serial: serialOf(n), at: now }));
    const [crl] = readCrls(await createCrl(bundle(), { number: 1, thisUpdate: now, nextUpdate: now + DAY, revoked }));
    const { entries } = crl;
    await expectSlices((count) => {
      crl.entries = function* () {
        for (const entry of entries()) yield count() ?? entry;
      };
      return entriesOf(crl);
    });
    expect(await entriesOf(crl)).toBe(await entriesOf(crl));
  });

  test('goes to waiting agents in slices, and not to those that have come back with it', async () => {
    const { handlers, publish, close } = crlService();
    const ask = (version, reply) => handlers.getCrls({ request: { version }, on() {} }, reply);
    await publish({ crls: [], pem: 'old', enabled: true });
    const again = vi.fn();
    await expectSlices((count) => {
      ask('', (_, { version }) => many(() => ask(version, (_, news) => count() ?? ask(news.version, again))));
      return publish({ crls: [], pem: 'new', enabled: true });
    });
    expect(again).not.toHaveBeenCalled();
    close();
  });
});

test('a report of many holders is merged in slices', () =>
  expectSlices(async (count) => {
    const root = { caId: 'a', subject: '', sha256: '' };
    const holdings = many((n) => ({
      get id() {
        return count() ?? `${n}`;
      },
      epoch: 1,
      root,
      issuedAt: 0,
      notAfter: n + 1,
    }));
    const report = { name: 'a', host: 'a', now: 0, horizon: 0, omittedUntil: 0, startingHorizon: 0, final: false };
    expect(holdingsOf(await withReport(NO_HOLDERS, { ...report, holdings }))).toHaveLength(MANY);
    // Each ID is read twice: for its key, and to copy it.
  }, 2 * SLICE.items));

test("a policy directory's checksums are computed in slices", () =>
  expectSlices(async (count) => {
    const sources = many((n) => ({
      name: `/policy/${n}.yaml`,
      get text() {
        return count() ?? '';
      },
    }));
    await expect(verifyChecksums('/policy', '', sources)).rejects.toThrow('it is not in SHA256SUMS');
  }));

test("replicas' notes that are slow to decode get a turn each", async () => {
  const core = await openTestCore();
  let time = 0;
  const now = vi.spyOn(performance, 'now').mockImplementation(() => time);
  const seen = await countPerTurn(async (count) => {
    const slow = z.string().refine(() => {
      time += 2 * SLICE.time;
      return count() ?? true;
    });
    const notes = notesOf('slow-note', z.strictObject({ ...noteStamp, slow }));
    for (let replica = 0; replica < 3; replica++) await notes.writer(core)({ slow: '' });
    expect(await notes.read(core)).toHaveLength(3);
  });
  now.mockRestore();
  expect(seen).toEqual({ total: 3, most: 1 });
});

describe('a large cluster', () => {
  /** It lists everything in one page, and its watches stay silent. */
  const clusterOf = (collections) => ({
    request: async (_method, path) => ({ items: collections[path], metadata: { resourceVersion: '1' } }),
    stream: (_path, { signal }) =>
      new Promise((end) => (signal.aborted ? end(0) : signal.addEventListener('abort', end))),
  });
  const namespaces = many((n) => ({ metadata: { name: `ns-${n}` } }));

  test('is listed in slices', () =>
    expectSlices(async (count) => {
      const options = { path: '/things', topic: 'things', map: () => count() ?? true };
      const { started, stop, items } = inform(clusterOf({ '/things': namespaces }), options, testContext());
      await started.then(stop);
      expect(items.size).toBe(MANY);
    }));

  test('has each text in its ConfigMaps parsed once, though old and new come in turn', async () => {
    const copies = many((n) => ({
      metadata: { namespace: `ns-${n}`, name: 'roots' },
      data: { pem: n % 2 ? 'A' : 'a' },
    }));
    const cluster = clusterOf({ '/api/v1/namespaces': namespaces, '/api/v1/configmaps': copies });
    const normalise = vi.fn((found) => found.toLowerCase());
    const context = { ...testContext(), cluster, active: () => true };
    const { sync, stop } = configMapController(
      { name: 'roots', key: 'pem', text: () => 'a', normalise },
      undefined,
      context,
    );
    await sync().finally(stop);
    expect(normalise.mock.calls).toEqual([['a'], ['A']]);
  });
});
