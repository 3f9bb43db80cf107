import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { admin, adminJson, BIN, callerOf, startServer, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { freePort, launch } from '../support/process.js';
import { seeded } from '../support/random.js';
import { handshake, startWorkload } from '../support/workloads.js';

const CLIENTS = 20;
const TTL = 8000;
/** The latest that a client dares to begin renewing. */
const LAST_MOMENT = 1500;

const random = seeded(6);

test('no handshake fails through two rotations and an abort, while replicas and the job are killed at random', async () => {
  const directory = scratch();
  const settings = { certificates: { maxTtl: `${TTL}ms` }, rotation: { auto: false, minWait: '1s' } };
  const addresses = await Promise.all([1, 2].map(async () => `127.0.0.1:${await freePort()}`));
  const configs = addresses.map((listen, n) =>
    writeConfig({ ...settings, server: { listen } }, directory, `${n}.yaml`),
  );
  const [config] = configs;
  const servers = await Promise.all(configs.map((file) => startServer(file)));
  const replicas = addresses.map((address) => callerOf(address, ''));
  const firstRoot = await admin(config, 'bundle');
  const clients = await Promise.all(
    Array.from({ length: CLIENTS }, () => startWorkload(() => random.pick(replicas), firstRoot)),
  );

  let over = false;
  const tally = { handshakes: 0, acrossRoots: 0, replicaKills: 0, jobKills: 0, failures: [], roots: new Set() };

  async function shakeHands() {
    for (; !over; await sleep(15)) {
      const [from, to] = [random.pick(clients), random.pick(clients)];
      const validUntil = Math.min(from.notAfter, to.notAfter);
      const acrossRoots = from.root !== to.root;
      tally.roots.add(from.root);
      const failure = await handshake(from, to);
      // On a starved machine a client may miss its last moment. The promise covers unexpired certificates.
      if (Date.now() >= validUntil) continue;
      tally.handshakes++;
      tally.acrossRoots += Number(acrossRoots);
      if (failure) tally.failures.push(failure);
    }
  }

  async function killReplicas() {
    for (; !over; await sleep(random.between(2000, 6000))) {
      const n = random.between(0, 1);
      await servers[n].stop('SIGKILL');
      servers[n] = await startServer(configs[n]);
      tally.replicaKills++;
    }
  }

  /** Runs the job, as cron would, until the rotation is in `phase`. A run may be killed at any point. */
  async function runJobUntil(phase: string) {
    do {
      const job = launch(process.execPath, [BIN, 'rotate', '--config', config]);
      if (random.fraction() < 0.4) setTimeout(() => job.child.kill('SIGKILL'), random.between(100, 700));
      const code = await job.exited;
      if (code === null) tally.jobKills++;
      else expect(code, job.output.stderr).toBe(0);
    } while ((await adminJson(config, 'rotate', 'status')).phase !== phase);
  }

  async function rotate() {
    for (const aborted of [false, true, false]) {
      await admin(config, 'rotate', 'start');
      await runJobUntil('retiring');
      if (aborted) {
        await sleep(TTL / 2);
        expect(await adminJson(config, 'rotate', 'abort')).toMatchObject({ took: 'abort', phase: 'retiring' });
      }
      await runJobUntil('stable');
    }
    await sleep(TTL);
  }

  const rotating = rotate().finally(() => {
    over = true;
  });
  await Promise.all([
    rotating,
    shakeHands(),
    killReplicas(),
    ...clients.map((client, n) => client.keepRenewed(n % 3 === 0 ? LAST_MOMENT : TTL / 2, () => over)),
  ]);
  for (const client of clients) client.close();

  expect(tally.failures).toEqual([]);
  expect(tally.roots.size).toBe(4);
  expect(tally.acrossRoots).toBeGreaterThan(20);
  expect(tally.replicaKills).toBeGreaterThan(3);
  expect(tally.jobKills).toBeGreaterThan(0);
  expect(clients.map(({ tls }) => tls.ca.trim())).toEqual(Array(CLIENTS).fill(await admin(config, 'bundle')));
}, 600_000);
