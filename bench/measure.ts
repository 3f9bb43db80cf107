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

const SECONDS = Number(process.env.BENCH_SECONDS ?? 20);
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
  if ((target.protocol === 'empty' ? result.Issued : result.Verified) === 0)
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

/** Totals, so that a rare cost such as a full garbage collection is counted. Latencies are the median round's. */
function combine(rounds: Figures[]): Figures {
  const sum = (of: (round: Figures) => number) => rounds.reduce((total, round) => total + of(round), 0);
  const median = (field: 'p50' | 'p99') => rounds.map((round) => round[field]).sort((a, b) => a - b)[(ROUNDS - 1) / 2];
  const [issued, seconds] = [sum((round) => round.issued), sum((round) => round.seconds)];
  return {
    ...rounds.at(-1),
    issued,
    seconds,
    failed: sum((round) => round.failed),
    rate: issued / seconds,
    cpu: sum((round) => round.cpu * round.issued) / issued,
    generatorCpu: sum((round) => round.generatorCpu * round.issued) / issued,
    p50: median('p50'),
    p99: median('p99'),
    reviews: rounds[0].reviews === undefined ? undefined : sum((round) => round.reviews),
  };
}

/**
 * Warms each server up, then has them take turns. A shared machine's speed drifts from minute to minute, and this way
 * the drift falls on all alike.
 */
export async function measureInTurns(targets: Target[], load: Load): Promise<Figures[]> {
  for (const target of targets) await measure(target, { ...load, seconds: load.seconds / 2 });
  const rounds = targets.map((): Figures[] => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [n, target] of targets.entries()) {
      rounds[n].push(await measure(target, { ...load, seconds: load.seconds / ROUNDS }));
    }
  }
  return rounds.map(combine);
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
