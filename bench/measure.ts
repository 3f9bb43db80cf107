import { buildGo } from '../test/support/interop.js';
import { mustRun } from '../test/support/process.js';
import type { Target } from './servers.js';
import { cpuSeconds, megabytes, settle } from './usage.js';

/** As test/interop/load reads it. With no `connections`, each request makes its own. */
export interface Load {
  concurrency: number;
  connections?: number;
  seconds: number;
  count?: number;
  retry?: boolean;
}

const SECONDS = Number(process.env.BENCH_SECONDS ?? 10);
const ROUNDS = 7;
export const OPEN: Load = { concurrency: 64, connections: 8, seconds: SECONDS };
export const NEW: Load = { concurrency: 64, seconds: SECONDS };

export type Figures = Awaited<ReturnType<typeof measure>>;

export async function measure({ process, mesh, ...target }: Target, load: Load) {
  const { pid } = process.child;
  const program = await buildGo('load');
  const reviewsBefore = await mesh?.tokenReviews();
  const cpuBefore = cpuSeconds(pid);
  const result = JSON.parse(await mustRun(program, [], { input: JSON.stringify({ ...target, count: 1e9, ...load }) }));
  const cpu = cpuSeconds(pid) - cpuBefore;
  if (result.Verified === 0)
    throw new Error(`${target.name} issued nothing that could be verified: ${result.FirstError}`);
  if (result.Failed > 0)
    console.error(`${target.name} failed ${result.Failed} requests, the first with: ${result.FirstError}`);
  return {
    name: target.name,
    signer: target.signer,
    issued: result.Issued,
    failed: result.Failed,
    retries: result.Retries,
    seconds: result.Seconds,
    rate: result.Issued / result.Seconds,
    /** Microseconds for each certificate. */
    cpu: (1e6 * cpu) / result.Issued,
    generatorCpu: (1e6 * result.CPUSeconds) / result.Issued,
    p50: result.P50,
    p99: result.P99,
    rss: megabytes(pid, 'VmRSS'),
    peakRss: megabytes(pid, 'VmHWM'),
    reviews: mesh && (await mesh.tokenReviews()) - reviewsBefore,
  };
}

/**
 * Warms each server up, has them take turns, and gives each one's median round by CPU. A shared machine's speed drifts
 * from minute to minute, and this way the drift falls on all alike.
 */
export async function measureInTurns(targets: Target[], load: Load): Promise<Figures[]> {
  for (const target of targets) await measure(target, load);
  const rounds = targets.map((): Figures[] => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [n, target] of targets.entries()) {
      rounds[n].push(await measure(target, { ...load, seconds: load.seconds / ROUNDS }));
    }
  }
  return rounds.map((own) => ({
    ...own.toSorted((a, b) => a.cpu - b.cpu)[(ROUNDS - 1) / 2],
    failed: own.reduce((sum, { failed }) => sum + failed, 0),
    peakRss: own.at(-1).peakRss,
  }));
}

/** Starts servers, lets them come to rest, and stops them after `work`. */
export async function withTargets<T>(starts: (() => Promise<Target>)[], work: (targets: Target[]) => Promise<T>) {
  const targets: Target[] = [];
  try {
    for (const start of starts) targets.push(await start());
    await Promise.all(targets.map(({ process }) => settle(process.child.pid)));
    return await work(targets);
  } finally {
    for (const { process } of targets) await process.stop('SIGKILL');
  }
}
