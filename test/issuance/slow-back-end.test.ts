import { describe, expect, test, vi } from 'vitest';
import { listMachines } from '../../src/admin/machines.js';
import { revoke } from '../../src/revocation/revocations.js';
import { API, WEB } from '../support/castellan.js';
import { openTestCa } from '../support/pipeline.js';

const AGENT = 'spiffe://cluster.local/ns/istio-system/sa/ztunnel';
const times = (length, make) => Array.from({ length }, make);

/** Calls of `wait` hang until `open`. */
function gate() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { wait: vi.fn(() => opened), open };
}

/** A token is `BACK_END/CALLER`. `callers` has what each has beyond the plainest. */
async function setUp(callers, limits = { concurrency: 2, queue: 3 }) {
  const custom = {
    type: 'custom',
    backEndOf: ({ token }) => token?.split('/')[0],
    async verify({ token }) {
      const name = token?.split('/')[1];
      return name && { id: WEB, principal: name, attributes: {}, ...callers[name] };
    },
  };
  const verifiers = [{ type: 'join-token' }];
  const ca = await openTestCa({ limits, verifiers }, undefined, { ownVerifiers: [custom] });
  const waiting = async () => Number(/^castellan_queue_length (\d+)/m.exec(await ca.metrics.registry.metrics())?.[1]);
  return { ...ca, waiting };
}

describe.each(['mayActFor', 'admit', 'spend'])('while %s hangs', (hook) => {
  const impersonate = hook === 'mayActFor' ? WEB : undefined;

  test('callers that do not need that back end are served', async () => {
    const { wait, open } = gate();
    const quick = { id: AGENT, [hook]: async () => {} };
    const ca = await setUp({ a: { id: AGENT, [hook]: wait }, b: { id: API, [hook]: wait }, quick });
    const held = ['east/a', 'east/b'].map((token) => ca.outcome({ token, impersonate }));
    await expect.poll(() => wait.mock.calls.length).toBe(2);

    expect(await ca.outcome({ token: 'east/plain' })).toBe('issued');
    expect(await ca.outcome({ token: 'west/quick', impersonate })).toBe('issued');
    expect(await ca.outcome({ token: await ca.joinToken(WEB) })).toBe('issued');
    open();
    expect(await Promise.all(held)).toEqual(['issued', 'issued']);
  });

  test('one caller gets half the places, its backlog is bounded, and a cancelled call never reaches the hook', async () => {
    const { wait, open } = gate();
    const ca = await setUp({ slow: { id: AGENT, [hook]: wait }, quick: { id: API, [hook]: async () => {} } });
    let gone = false;
    const held = times(4, () => ca.outcome({ token: 'east/slow', impersonate, cancelled: () => gone }));
    await expect.poll(async () => [wait.mock.calls.length, await ca.waiting()]).toEqual([1, 3]);

    expect(await ca.outcome({ token: 'east/slow', impersonate })).toBe('overloaded queue_full');
    expect(await ca.outcome({ token: 'east/quick', impersonate })).toBe('issued');
    gone = true;
    open();
    await Promise.all(held);
    expect([wait.mock.calls.length, await ca.waiting()]).toEqual([1, 0]);
  });
});

test('while verify hangs, callers that do not need the back end that it names are served', async () => {
  const { wait, open } = gate();
  const verifierOf = (type, ask) => ({
    type,
    backEndOf: ({ token }) => (token?.startsWith(type) ? 'directory' : undefined),
    verify: async ({ token }) =>
      token?.startsWith(type) ? ask().then(() => ({ id: WEB, principal: type, attributes: {} })) : undefined,
  });
  const ownVerifiers = [verifierOf('slow', wait), verifierOf('quick', async () => {})];
  const ca = await openTestCa({ limits: { concurrency: 2 } }, undefined, { ownVerifiers });
  const held = ca.outcome({ token: 'slow' });
  await expect.poll(() => wait.mock.calls.length).toBe(1);

  expect(await ca.outcome({ token: 'quick' })).toBe('issued');
  expect(await ca.outcome({ token: 'other' })).toBe('unauthenticated credential_unknown');
  open();
  expect(await held).toBe('issued');
});

test('one node agent that waits does not hold up another with the same identity', async () => {
  const { wait, open } = gate();
  const ca = await setUp({ slow: { id: AGENT, mayActFor: wait }, quick: { id: AGENT, mayActFor: async () => {} } });
  const held = times(2, () => ca.outcome({ token: 'east/slow', impersonate: WEB }));
  await expect.poll(ca.waiting).toBe(1);
  expect(await ca.outcome({ token: 'east/quick', impersonate: WEB })).toBe('issued');
  expect(await ca.outcome({ token: 'east/slow' })).toBe('issued');
  open();
  expect(await Promise.all(held)).toEqual(['issued', 'issued']);
});

test("a store that is slow to note machines' certificates holds up nobody else", async () => {
  const { wait, open } = gate();
  const ca = await setUp({});
  const { put } = ca.core.store;
  vi.spyOn(ca.core.store, 'put').mockImplementation(async (kind, ...rest) => {
    if (kind === 'latest-certificate') await wait();
    return put(kind, ...rest);
  });
  const held = [WEB, API].map((id) => ca.enrol(id));
  await expect.poll(() => wait.mock.calls.length).toBe(2);
  expect(await ca.outcome({ token: 'east/plain' })).toBe('issued');
  open();
  await Promise.all(held);
  expect(await listMachines(ca.core)).toHaveLength(2);
});

test.each([
  ['admit', 'the caller', AGENT, undefined],
  ['mayActFor', 'the caller', AGENT, WEB],
  ['mayActFor', 'the other identity', WEB, WEB],
])('a revocation that comes while %s waits stops %s', async (hook, _, target, impersonate) => {
  const { wait, open } = gate();
  const ca = await setUp({ slow: { id: AGENT, [hook]: wait } });
  const held = ca.outcome({ token: 'east/slow', impersonate });
  await expect.poll(() => wait.mock.calls.length).toBe(1);
  await revoke(ca.core.store, { by: 'id', target, revokedAt: ca.clock() });
  await ca.tick();
  open();
  expect(await held).toMatch(/ revoked$/);
});

test('limits.concurrency bounds signing for all callers together, and one that is refused there has spent nothing', async () => {
  const { wait, open } = gate();
  const ca = await setUp({}, { concurrency: 1, queue: 1 });
  const { issue } = ca.authority;
  vi.spyOn(ca.authority, 'issue').mockImplementation((approved) => wait().then(() => issue(approved)));
  const held = times(2, () => ca.outcome({ token: 'east/plain' }));
  await expect.poll(ca.waiting).toBe(1);
  const token = await ca.joinToken(API);
  expect([await ca.outcome({ token }), wait.mock.calls.length]).toEqual(['overloaded queue_full', 1]);
  open();
  await Promise.all(held);
  expect(await ca.outcome({ token })).toBe('issued');
});
