import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fetchPinnedRoots } from '../../../src/client/pinned-roots.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { sqliteLedger } from '../../../src/store/sqlite-ledger.js';
import { admin, type Server, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { wholeLedger } from '../../support/ledger-contract.js';
import { launch } from '../../support/process.js';

// Another process holds the write lock of a SQLite file. Only the requests that must write to that file may wait.

const HOLD = `const database = new (require('better-sqlite3'))(process.argv[1]).exec('BEGIN IMMEDIATE');
  console.log('locked');
  setInterval(() => database, 1000);`;

async function lock(file: string) {
  const holder = launch(process.execPath, ['-e', HOLD, file]);
  await holder.until(() => holder.output.stdout.includes('locked'));
  return holder.stop;
}

/** Several times, so that a request made just before has got as far as its write by the last. */
async function expectAnswers(server: Server) {
  for (let round = 0; round < 3; round++) {
    for (const probe of ['/healthz', '/readyz']) expect((await server.get(probe)).status).toBe(200);
    const roots = await server.text('/bundle.pem');
    expect(await fetchPinnedRoots(server.address, [readCertificates(roots)[0].caId])).toBe(roots);
  }
}

test('while ledger.db is locked, probes and GetRoots answer, and no certificate leaves without its row', async () => {
  const dataDir = scratch();
  const file = join(dataDir, 'ledger.db');
  const server = await startServer(writeConfig({ dataDir }));
  const received = [await server.request()];
  const unlock = await lock(file);

  const refused = server.request().catch((error) => error);
  expect(await Promise.race([refused, expectAnswers(server).then(() => 'answered')])).toBe('answered');
  expect(await refused).toMatchObject({ kind: 'unavailable', reason: 'ledger_unavailable' });
  await expect.poll(() => server.audit().at(-1)).toMatchObject({ cause: 'database is locked' });

  const waiting = server.request();
  expect(await Promise.race([waiting, expectAnswers(server).then(() => 'answered')])).toBe('answered');
  await unlock();
  received.push(await waiting);
  await expect.poll(() => server.text('/metrics')).not.toMatch(/^castellan_problem/m);
  expect(await server.stop()).toBe(0);

  const ledger = await sqliteLedger(file);
  const recorded = await wholeLedger(ledger).finally(ledger.close);
  expect(recorded.map(({ serial }) => serial)).toEqual(received.map(({ chain }) => chain[0].serial));
});

test('while state.db is locked, a join token waits to be spent, and other callers get their certificates', async () => {
  const dataDir = scratch();
  const server = await startServer(writeConfig({ dataDir }));
  const token = await admin(server.config, 'token', 'create', '--id', WEB);
  // The first certificate raises the horizon, which is a write too.
  await server.request();
  const unlock = await lock(join(dataDir, 'state.db'));

  const waiting = server.request({ token });
  const others = expectAnswers(server).then(() => server.request());
  expect(await Promise.race([waiting, others.then(() => 'answered')])).toBe('answered');
  await unlock();
  await waiting;
  await expect(server.request({ token })).rejects.toMatchObject({ reason: 'token_spent' });
  expect(await server.stop()).toBe(0);
});
