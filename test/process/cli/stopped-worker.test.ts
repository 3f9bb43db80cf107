import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';

/** Twice what a stopped worker is given. */
const LONG = 5000;
const SQLITE = createRequire(import.meta.url).resolve('better-sqlite3');

const pidsOf = (server) => server.log().flatMap(({ msg, pid }) => (msg === 'a worker is ready' ? [pid] : []));
const problemsOf = (server) => server.log().flatMap(({ topic, level, msg }) => (topic && level === 'error' ? msg : []));
const isStopped = (pid: number) => /\) T /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
const statusOf = async (server, path: string) => (await server.get(path)).status;

/** Starts two workers, each of which first runs `script`, with `dataDir` set. */
async function startWorkers(script = '', settings = {}) {
  const dataDir = scratch();
  const source = `if (require('node:cluster').isWorker) { const dataDir = ${JSON.stringify(dataDir)}; ${script} }`;
  const preload = pathToFileURL(join(scratch({ 'preload.cjs': source }), 'preload.cjs'));
  const config = writeConfig({ dataDir, server: { workers: 2, ...settings } });
  const env = { ...process.env, NODE_OPTIONS: `--import ${preload}` };
  const server = await startServer(config, { env, detached: true });
  // A stopped worker would not notice that its primary has gone.
  onTestFinished(() => void (server.child.exitCode === null && process.kill(-server.child.pid, 'SIGKILL')));
  return { ...server, roots: await server.text('/bundle.pem') };
}

async function expectServed(server) {
  const requests = Array.from({ length: 6 }, () => server.request({ token: 'web-token', roots: server.roots }));
  expect((await Promise.all(requests)).map(({ id }) => id)).toEqual(Array(6).fill(WEB));
}

async function stop(server, pid: number, signal: NodeJS.Signals = 'SIGSTOP') {
  process.kill(pid, signal);
  await server.until(() => isStopped(pid));
}

test('a stopped worker gets no connection, fails no probe, and is replaced, even with the write locks', async () => {
  const server = await startWorkers(`
    process.on('SIGUSR2', () => {
      globalThis.locked = ['state.db', 'ledger.db'].map((name) =>
        require(${JSON.stringify(SQLITE)})(dataDir + '/' + name).exec('BEGIN IMMEDIATE'));
      process.kill(process.pid, 'SIGSTOP');
    });`);
  for (const [index, signal] of (['SIGSTOP', 'SIGUSR2'] as const).entries()) {
    await stop(server, pidsOf(server)[index], signal);
    const probes = ['/healthz', '/readyz', '/metrics', '/bundle.pem'].map((path) => statusOf(server, path));
    await expectServed(server);
    expect(await Promise.all(probes)).toEqual([200, 200, 200, 200]);
    await server.until(() => pidsOf(server).length === 3 + index);
    expect(existsSync(`/proc/${pidsOf(server)[index]}`)).toBe(false);
  }
  expect(problemsOf(server)).toEqual(Array(2).fill(expect.stringContaining('was stopped')));

  for (const pid of pidsOf(server).slice(2)) process.kill(pid, 'SIGSTOP');
  await server.until(async () => (await statusOf(server, '/readyz')) === 503);
  await server.until(async () => pidsOf(server).length === 6);
  await expectServed(server);
});

test('a worker that is stopped holds up neither the start nor the drain', async () => {
  const server = await startWorkers(
    `if (require('node:cluster').worker.id === 1) process.kill(process.pid, 'SIGSTOP');`,
    { drainTimeout: '1h' },
  );
  await expectServed(server);
  await stop(server, pidsOf(server)[0]);
  expect(await server.stop()).toBe(0);
});

test('a worker that is busy, throttled, or paused with the primary is left alone', async () => {
  const server = await startWorkers(`
    process.on('SIGUSR2', () => { for (const end = performance.now() + ${LONG}; performance.now() < end; ); });`);
  const [busy, throttled] = pidsOf(server);
  process.kill(busy, 'SIGUSR2');
  // As cpulimit does it.
  for (const end = performance.now() + LONG; performance.now() < end; await sleep(30)) {
    process.kill(throttled, 'SIGSTOP');
    expect(await statusOf(server, '/readyz').finally(() => sleep(300))).toBe(200);
    process.kill(throttled, 'SIGCONT');
  }

  process.kill(-server.child.pid, 'SIGSTOP');
  await sleep(LONG);
  // The primary wakes first, and finds them stopped and long silent.
  process.kill(server.child.pid, 'SIGCONT');
  expect(await statusOf(server, '/readyz')).toBe(200);
  process.kill(-server.child.pid, 'SIGCONT');

  await expectServed(server);
  expect([await server.metric('castellan_workers'), pidsOf(server)]).toEqual([2, [busy, throttled]]);
  expect(problemsOf(server)).toEqual([]);
});
