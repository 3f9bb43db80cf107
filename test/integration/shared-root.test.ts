import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { startServer, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { testGuide } from '../support/guide.js';
import { istioCaSecret, istiodRoot } from '../support/istiod-ca.js';
import { seeded } from '../support/random.js';
import { handshake, startWorkload } from '../support/workloads.js';

/** East's certificates outlive west's, so west's own waits would be too short. */
const TTLS = { west: 5000, east: 12_000 };
/** The latest that a client dares to begin renewing. */
const LAST_MOMENT = 1500;

testGuide('shared-root.md', async (guide) => {
  const root = istiodRoot({ name: 'istiod' });
  const files = scratch(istioCaSecret(root));
  for (const [name, ttl] of Object.entries(TTLS)) {
    const settings = { dataDir: `${name}-data`, certificates: { maxTtl: `${ttl}ms` }, rotation: { minWait: '2s' } };
    writeConfig({ ...settings, rotation: { ...settings.rotation, clockSkew: '1s' } }, guide.directory, `${name}.yaml`);
    await guide.sh(`${name}() { castellan "$@" --config ${name}.yaml; }
      ${name} import istio --directory ${files} --leaf-ttl 1s`);
  }
  await guide.follow('1. Name the peers');

  let over = false;
  const renewals: Promise<void>[] = [];
  const [west, east] = await Promise.all(
    Object.entries(TTLS).map(async ([name, ttl]) => {
      const server = await startServer(join(guide.directory, `${name}.yaml`));
      const workloads = await Promise.all([1, 2].map(() => startWorkload(() => server, root.cert)));
      renewals.push(...workloads.map((workload, n) => workload.keepRenewed(n ? ttl / 2 : LAST_MOMENT, () => over)));
      return workloads;
    }),
  );
  onTestFinished(() => {
    over = true;
    for (const workload of [...west, ...east]) workload.close();
  });

  const tally = { acrossRoots: 0, failures: [] as string[] };
  async function shakeHands() {
    for (const random = seeded(15); !over; await sleep(30)) {
      const pair = [random.pick(west), random.pick(east)];
      const [from, to] = random.fraction() < 0.5 ? pair : pair.reverse();
      const validUntil = Math.min(from.notAfter, to.notAfter);
      const acrossRoots = from.root.includes('Mesh CA') !== to.root.includes('Mesh CA');
      const failure = await handshake(from, to);
      // On a starved machine a client may miss its last moment. The promise covers unexpired certificates.
      if (Date.now() >= validUntil) continue;
      tally.acrossRoots += Number(acrossRoots);
      if (failure) tally.failures.push(failure);
    }
  }
  const shaking = shakeHands();

  await guide.follow('2. Publish the new root', '3. Take each step together', '4. Check');
  const newRoot = readFileSync(join(guide.directory, 'new-root.pem'), 'utf8');
  await expect
    .poll(() => [...west, ...east].map(({ tls }) => tls.ca), { timeout: 60_000 })
    .toEqual(Array(4).fill(newRoot));
  over = true;
  await Promise.all([shaking, ...renewals]);
  expect(tally.failures).toEqual([]);
  expect(tally.acrossRoots).toBeGreaterThan(0);
});
