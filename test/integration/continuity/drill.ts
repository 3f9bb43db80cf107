import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { readRecord } from '../../../src/ca/context.js';
import { changeKeyPrefix } from '../../../src/ca/keys/key-names.js';
import { admin, startServer, writeConfig } from '../../support/castellan.js';
import { openTestCore } from '../../support/embedded.js';
import { scenario, testAlerts } from '../../support/prometheus.js';
import { seeded } from '../../support/random.js';
import { handshake, startWorkload } from '../../support/workloads.js';

// Two real replicas and a few workloads that renew and shake hands without a pause, while the store is damaged.

export const DAMAGES = ['deleted', 'emptied', 'rolled back', 'forked'] as const;
export type Damage = (typeof DAMAGES)[number];

/** One kind of store, and the ways in which it is really lost. */
export interface DrilledStore {
  readonly settings: Record<string, unknown>;
  remove(): Promise<unknown>;
  empty(): Promise<unknown>;
  /** Copies the store as it is now. `detach` gives settings that work on the copy, and `swapIn` makes it the store. */
  copy(): Promise<{ detach(): Promise<Record<string, unknown>>; swapIn(): Promise<unknown> }>;
}

const random = seeded(10);
const WORKLOADS = 4;

export async function drill({ settings, ...store }: DrilledStore, damage: Damage) {
  const config = writeConfig(settings);
  const replicas = await Promise.all([startServer(config), startServer(config)]);
  const bundles = () => Promise.all(replicas.map((replica) => replica.text('/bundle.pem')));
  const stored = async () => {
    const core = await openTestCore(settings);
    return readRecord(core).finally(core.close);
  };

  // Whatever the store says afterwards, the roots after this step are the only ones that anybody may be given.
  const copy = await store.copy();
  await admin(config, 'rotate', ...(damage === 'forked' ? ['start'] : ['emergency', '--yes']));
  const roots = `${await admin(config, 'bundle')}\n`;
  await expect.poll(bundles).toEqual([roots, roots]);
  const { history } = await stored();
  const old = await openTestCore(await copy.detach());
  if (damage === 'forked') await changeKeyPrefix(old.store);
  const fork = damage === 'forked' ? (await old.rotation.start()).record : undefined;
  await old.close();
  // A replica looks for its keys every two seconds, and can write back only one that it has read.
  await sleep(2500);

  const workloads = await Promise.all(
    Array.from({ length: WORKLOADS }, () => startWorkload(() => random.pick(replicas), roots)),
  );
  const tally = { handshakes: 0, failures: [] as string[] };
  let over = false;
  async function shakeHands() {
    for (; !over; await sleep(20), tally.handshakes++) {
      const failure = await handshake(random.pick(workloads), random.pick(workloads));
      if (failure) tally.failures.push(failure);
    }
  }
  async function loadGoesOn() {
    const [certificates, goal] = [workloads.map(({ tls }) => tls.cert), tally.handshakes + 20];
    await expect
      .poll(() => tally.handshakes > goal && workloads.every(({ tls }, n) => tls.cert !== certificates[n]))
      .toBe(true);
  }
  const load = Promise.all([shakeHands(), ...workloads.map((workload) => workload.keepRenewed(Infinity, () => over))]);

  try {
    await loadGoesOn();
    await { deleted: store.remove, emptied: store.empty, 'rolled back': copy.swapIn, forked: copy.swapIn }[damage]();
    const raised = async () => {
      const pages = await Promise.all(replicas.map((replica) => replica.text('/metrics')));
      return pages.flatMap((page) => page.match(/^castellan_problem\{topic="continuity\..*\}/gm) ?? []);
    };
    await expect.poll(raised).not.toEqual([]);
    await loadGoesOn();

    if (fork) {
      await expect.poll(async () => (await raised()).filter((sample) => sample.includes('fork'))).toHaveLength(2);
      expect(await stored()).toEqual(fork);
      await admin(config, 'recover', '--keep', 'replica');
    }
    const series = Object.fromEntries([...(await raised()), 'castellan_ready'].map((sample) => [sample, '1x2']));
    expect(await testAlerts([scenario(series, ['CastellanStateLost'], '1m')])).toContain('SUCCESS');

    // What was written back is enough to start from, with nobody left to help.
    await expect.poll(async () => (await stored())?.history).toEqual(history);
    await expect.poll(() => admin(config, 'check').then(Boolean, String)).toBe(true);
    await Promise.all(replicas.map((replica) => replica.stop('SIGKILL')));
    replicas.splice(0, 2, await startServer(config));
    await loadGoesOn();
  } finally {
    over = true;
    await load;
    for (const workload of workloads) workload.close();
    await Promise.all(replicas.map((replica) => replica.stop('SIGKILL')));
  }
  return {
    roots,
    failures: tally.failures,
    given: [...new Set(workloads.flatMap((workload) => [...workload.bundles]))],
  };
}
