import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { measureCommand } from './command.js';
import { generateFleet } from './fleet.js';

// Times the built `machines list` on a generated fleet in SQLite: `npm run bench:machines -- --machines 100000`.

const { values } = parseArgs({
  options: { machines: { type: 'string', default: '100000' }, runs: { type: 'string', default: '5' } },
});

const COMMANDS = [
  // What starting the command and opening the store cost.
  'revoke --list',
  'machines list',
  'machines list --only overdue,cloned --limit 10000',
  'machines list --id spiffe://cluster.local/vm/host-7',
];

const median = (numbers: number[]) => numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)].toFixed(0);
const directory = mkdtempSync(join(tmpdir(), 'castellan-bench-'));
try {
  const [config, dataDir] = [join(directory, 'castellan.json'), join(directory, 'data')];
  writeFileSync(config, JSON.stringify({ dataDir }));
  await generateFleet(dataDir, Number(values.machines));
  console.log(`Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}`);
  console.log(`${values.machines} machines; medians of ${values.runs} runs\n`);
  console.log('| Command | Rows | CPU | Wall | Load average |\n|---|---|---|---|---|');
  for (const command of COMMANDS) {
    const runs = Array.from({ length: Number(values.runs) }, () =>
      measureCommand([...command.split(' '), '-c', config]),
    );
    const [cpu, wall] = [median(runs.map((run) => run.cpu)), median(runs.map((run) => run.wall))];
    const rows = runs[0].stdout.split('spiffe://').length - 1;
    console.log(`| \`${command}\` | ${rows} | ${cpu} ms | ${wall} ms | ${loadavg()[0].toFixed(1)} |`);
  }
} finally {
  rmSync(directory, { recursive: true });
}
