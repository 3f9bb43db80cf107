import { spawnSync } from 'node:child_process';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { largeMesh } from '../test/access/large-mesh.js';
import { mode, yamlOf } from '../test/access/manifests.js';

// Times the built command on generated meshes: `npm run bench:access -- --workloads 5000,50000 --commands check`.

const { values } = parseArgs({
  options: {
    workloads: { type: 'string', default: '5000,50000' },
    commands: { type: 'string', default: 'check' },
    runs: { type: 'string', default: '3' },
  },
});

/** Loaded into the command, so that the figures are its own and cover all its threads. */
const REPORT_USAGE = `process.on('exit', () => console.error('\\n' + JSON.stringify(process.resourceUsage())))`;

function measure(args: string[]) {
  const started = performance.now();
  const preload = `data:text/javascript,${encodeURIComponent(REPORT_USAGE)}`;
  const { status, stdout, stderr } = spawnSync(
    process.execPath,
    ['--import', preload, 'dist/src/cli/main.js', 'access', ...args, '--json'],
    {
      encoding: 'utf8',
      maxBuffer: 2 ** 30,
    },
  );
  const wall = (performance.now() - started) / 1000;
  if (status !== 0 && status !== 3) throw new Error(`access ${args[0]} exited ${status}: ${stderr}`);
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(stderr.trim().split('\n').at(-1) ?? '');
  const result = JSON.parse(stdout);
  const results = (result.changes ?? result.targets ?? result).length;
  return { wall, cpu: (userCPUTime + systemCPUTime) / 1e6, rss: maxRSS / 1024, results };
}

const median = (numbers: number[]) => numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)];
const directory = mkdtempSync(join(tmpdir(), 'castellan-bench-'));
try {
  console.log(
    `Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}; medians of ${values.runs} runs\n`,
  );
  console.log(
    '| Command | Workloads | Policies | YAML | Results | CPU | Wall | Peak RSS | Load average |\n|---|---|---|---|---|---|---|---|---|',
  );
  for (const workloads of values.workloads.split(',').map(Number)) {
    const objects = largeMesh(workloads);
    const policies = objects.filter(({ apiVersion }) => apiVersion.startsWith('security')).length;
    const [mesh, change, text] = [join(directory, 'mesh.yaml'), join(directory, 'change.yaml'), yamlOf(objects)];
    writeFileSync(mesh, text);
    writeFileSync(change, yamlOf(mode('STRICT', 'team-0/default')));
    for (const command of values.commands.split(',')) {
      const args = command === 'diff' ? [command, mesh, change, '--on-top'] : [command, mesh];
      const runs = Array.from({ length: Number(values.runs) }, () => measure(args));
      const of = (field: string) => median(runs.map((run) => run[field]));
      const cells = [
        `${(text.length / 1e6).toFixed(1)} MB`,
        of('results'),
        `${of('cpu').toFixed(1)} s`,
        `${of('wall').toFixed(1)} s`,
        `${of('rss').toFixed(0)} MiB`,
      ];
      console.log(`| \`${command}\` | ${[workloads, policies, ...cells, loadavg()[0].toFixed(1)].join(' | ')} |`);
    }
  }
} finally {
  rmSync(directory, { recursive: true });
}
