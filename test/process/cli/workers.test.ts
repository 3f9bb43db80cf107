import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { adminJson, auditOf, castellan, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { startLoad } from '../../support/load.js';
import { freePort } from '../../support/process.js';

const ISSUED = 'citadel_server_success_cert_issuance_count';
const pidsOf = (server) => server.log().flatMap(({ msg, pid }) => (msg === 'a worker is ready' ? [pid] : []));

function hasEnded(pid) {
  try {
    return /\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return true;
  }
}

test('workers share a port, report as one server, are replaced when they die, and drain', async () => {
  const config = writeConfig({ server: { workers: 2 } });
  const settings = readFileSync(config);
  const server = await startServer(config);
  const roots = await server.text('/bundle.pem');
  for (let n = 0; n < 6; n++) expect((await server.request()).id).toBe(WEB);
  const samples = [ISSUED, 'castellan_request_duration_seconds_count', 'castellan_ready', 'castellan_workers'];
  expect(await Promise.all(samples.map(server.metric))).toEqual([6, 6, 1, 2]);
  expect(await server.metric('castellan_rotation_phase{phase="stable"}')).toBe(1);
  expect(await server.metric('process_start_time_seconds')).toBeLessThan(Date.now() / 1000);
  expect((await server.get('/')).headers.get('content-type')).toMatch('text/html');
  expect(await server.text('/readyz')).toBe('ok\n');

  // What the dead one counted stays counted, and its successor ignores the edit.
  writeFileSync(config, 'no longer: valid');
  process.kill(pidsOf(server)[0], 'SIGKILL');
  await server.until(() => pidsOf(server).length === 3);
  expect(await Promise.all([...samples, 'castellan_worker_restarts_total'].map(server.metric))).toEqual([
    6, 6, 1, 2, 1,
  ]);

  for (const pid of pidsOf(server).slice(1)) process.kill(pid, 'SIGKILL');
  await server.until(async () => (await server.get('/readyz')).status === 503);
  await server.until(async () => (await server.metric('castellan_workers')) === 2);
  expect(await server.metric('castellan_problem{topic="workers"}')).toBeUndefined();
  expect(await server.metric('castellan_request_duration_seconds_bucket{le="+Inf"}')).toBe(6);

  const load = await startLoad(server.address, roots);
  await load.progress();
  // As systemd does it.
  for (const pid of pidsOf(server).slice(-2)) process.kill(pid, 'SIGTERM');
  expect(await server.stop()).toBe(0);
  await load.stop();
  expect(load.refusals.filter(({ reason }) => reason !== 'unreachable')).toEqual([]);
  writeFileSync(config, settings);
  const recorded = (await adminJson(config, 'certs', 'list', '--limit', '10000')).map(({ serial }) => serial).sort();
  expect(recorded).toHaveLength(6 + load.received.length);
  const lines = server.output.stdout.trimEnd().split('\n');
  const ofStarting = ['ca-created', 'serving-certificate'];
  const issued = lines.map((line) => JSON.parse(line)).filter(({ audit }) => !ofStarting.includes(audit));
  expect(issued.map(({ serial }) => serial).sort()).toEqual(recorded);
});

test('workers write one audit file, and end with the primary', async () => {
  const file = join(scratch(), 'audit.log');
  const server = await startServer(writeConfig({ server: { workers: 2 }, audit: { file } }));
  await Promise.all([server.request(), server.request()]);
  await expect.poll(auditOf(() => readFileSync(file, 'utf8')).audit).toHaveLength(2);
  expect(server.output.stdout).toBe('');
  // The workers hold its standard error open for as long as they live.
  await server.stop('SIGKILL');
  await expect.poll(() => pidsOf(server).every(hasEnded)).toBe(true);
});

test('a start that fails says so once, with the exit code that one process would have', async () => {
  const port = await freePort();
  const taken = createServer().listen(port, '127.0.0.1');
  onTestFinished(() => void taken.close());
  const failures = [
    [1, 'cannot listen on', { server: { listen: `127.0.0.1:${port}` } }],
    [2, 'no intermediate is installed', { authority: { mode: 'intermediate' } }],
  ];
  for (const [exit, message, settings] of failures) {
    const config = writeConfig({ ...settings, server: { ...settings.server, workers: 3 } });
    const { code, stderr } = await castellan(['serve', '--config', config]);
    expect([code, stderr.split(message).length - 1]).toEqual([exit, 1]);
  }
});
