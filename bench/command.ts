import { spawnSync } from 'node:child_process';

/** Loaded into the command, so that the figures are its own. `maxRSS` would include its parent's. */
const REPORT_USAGE = `
  import { readFileSync } from 'node:fs';
  process.on('exit', () => {
    const peak = process.platform === 'linux' && /VmHWM:\\s+(\\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1];
    console.error('\\n' + JSON.stringify({ ...process.resourceUsage(), ...(peak && { maxRSS: Number(peak) }) }));
  })`;

/** Runs the built command. Times are in ms, and memory in MB. */
export function measureCommand(args: string[]) {
  const started = performance.now();
  const preload = `data:text/javascript,${encodeURIComponent(REPORT_USAGE)}`;
  const command = ['--import', preload, 'dist/src/cli/main.js', ...args];
  const { status, stdout, stderr } = spawnSync(process.execPath, command, { encoding: 'utf8', maxBuffer: 2 ** 30 });
  const wall = performance.now() - started;
  if (status !== 0) throw new Error(`castellan ${args.join(' ')} exited ${status}: ${stderr}`);
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(stderr.trim().split('\n').at(-1) ?? '');
  return { wall, cpu: (userCPUTime + systemCPUTime) / 1000, peakRss: (maxRSS * 1024) / 1e6, stdout };
}
