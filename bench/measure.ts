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

/** A short run first, which is not counted, so that a just-in-time compiler and every cache have done their work. */
export async function measureWarm(target: Target, load: Load) {
  await measure(target, { ...load, seconds: load.seconds / 2 });
  return measure(target, load);
}

/** Starts a server, lets it come to rest, and stops it after `work`. */
export async function withTarget<T>(start: () => Promise<Target>, work: (target: Target) => Promise<T>) {
  const target = await start();
  try {
    await settle(target.process.child.pid);
    return await work(target);
  } finally {
    await target.process.stop('SIGKILL');
  }
}
