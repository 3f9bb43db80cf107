import { join } from 'node:path';
import { newLineage, newSerial } from '../src/pki/serial.js';
import { DAY } from '../src/runtime/time.js';
import { sqliteLedger } from '../src/store/sqlite-ledger.js';
import { admin, BIN, writeConfig } from '../test/support/castellan.js';
import { scratch } from '../test/support/directory.js';
import { launch } from '../test/support/process.js';
import { type Figures, measure, measureInTurns, NEW, OPEN, withTargets } from './measure.js';
import type { Mesh } from './mesh.js';
import { judge, printFigures, printTable, whole } from './report.js';
import { castellan, castellanAsCharted, TOKEN_CALLERS } from './servers.js';

// The cases in which Castellan is compared only with itself.

async function timeToReady(config: string) {
  const began = performance.now();
  const server = launch(process.execPath, [BIN, 'serve', '--config', config]);
  await new Promise((ready) => server.child.stderr.on('data', (text) => text.includes('"serving"') && ready(true)));
  const elapsed = performance.now() - began;
  await server.stop();
  return elapsed;
}

export async function startUp() {
  const [first, again]: number[][] = [[], []];
  for (let run = 0; run < 5; run++) {
    const config = writeConfig({ verifiers: undefined });
    first.push(await timeToReady(config));
    again.push(await timeToReady(config));
  }
  const [fresh, restart] = [first, again].map((times) => times.sort((a, b) => a - b)[2]);
  judge(
    'Start to ready, median of five',
    'under 1 s',
    `${whole(fresh)} ms with a new root, ${whole(restart)} ms after`,
    fresh < 1000,
  );
}

export function memory() {
  const PARTS = 5;
  return withTargets([() => castellan('P-256')], async ([target]) => {
    const rows: Figures[] = [];
    for (let part = 0; part < PARTS; part++) {
      await measure(target, { ...OPEN, seconds: 600, count: 900_000 / PARTS });
      rows.push(await measure(target, { ...NEW, seconds: 600, count: 100_000 / PARTS }));
    }
    const share = (total: number, index: number) => whole((total * (index + 1)) / PARTS);
    const cells = rows.map(({ rss, peakRss }, index) => [
      share(1e6, index),
      share(1e5, index),
      whole(rss),
      whole(peakRss),
    ]);
    printTable('Memory over a long run', ['Certificates', 'Connections', 'RSS, MB', 'Peak RSS, MB'], cells);
    const [early, late] = [rows[0].peakRss, rows.at(-1).peakRss];
    const measured = `peak ${whole(early)} MB after a fifth, ${whole(late)} MB at the end`;
    judge('Memory over a million certificates', 'under 250 MB, flat', measured, late < 250 && late < 1.1 * early);
  });
}

function judgeGrowth(what: string, [small, large]: Figures[]) {
  const ratio = large.rate / small.rate;
  judge(`Ten times the ${what}`, 'issuance within 20%', `${whole(100 * ratio)}% of the rate`, ratio >= 0.8);
}

/** Rows as a month of issuance leaves them: all within the retention, so none is pruned. */
async function fillLedger(dataDir: string, rows: number) {
  const ledger = await sqliteLedger(join(dataDir, 'ledger.db'));
  const BATCH = 50_000;
  const same = { hosts: [], keyType: 'RSA-2048', keyHash: '0'.repeat(64), issuerKeyId: '0'.repeat(40), epoch: 1 };
  const began = Date.now() - 29 * DAY;
  for (let first = 0; first < rows; first += BATCH) {
    const entries = Array.from({ length: BATCH }, (_, n) => {
      const [issuedAt, lineage] = [began + (first + n) * 200, newLineage()];
      const { id } = TOKEN_CALLERS[n % TOKEN_CALLERS.length];
      const caller = {
        id,
        verifier: 'static-token',
        principal: 'static-token:00000000',
        requestId: crypto.randomUUID(),
      };
      return { ...same, ...caller, serial: newSerial(issuedAt, lineage), lineage, issuedAt, notAfter: issuedAt + DAY };
    });
    await ledger.append(entries);
  }
  await ledger.close();
}

export async function largeLedger() {
  const withRows = (rows: number) => async () => {
    const dataDir = scratch();
    // First, since a CA is not made beside a ledger that has rows.
    await admin(writeConfig({ dataDir }), 'init');
    await fillLedger(dataDir, rows);
    return { ...(await castellan('P-256', { dataDir })), name: `${whole(rows)} rows` };
  };
  const rows = await withTargets([withRows(1e6), withRows(1e7)], (targets) => measureInTurns(targets, OPEN));
  printFigures('A large ledger, open connections', rows);
  judgeGrowth('ledger', rows);
}

/** Both watch one cluster. One is limited to the callers' namespace, and so keeps only a tenth of the pods. */
export async function largeIndex(mesh: Mesh) {
  const pods = mesh.callers.length;
  await mesh.addPods('other', 9 * pods);
  const indexing = (count: number, namespaces?: string[]) => () =>
    castellanAsCharted(mesh, `${whole(count)} pods`, { namespaces });
  const starts = [indexing(pods, ['bench']), indexing(10 * pods)];
  const rows = await withTargets(starts, (targets) => measureInTurns(targets, OPEN));
  printFigures('A large pod index, local mode, open connections', rows);
  judgeGrowth('pod index', rows);
}
