import { setTimeout as sleep } from 'node:timers/promises';
import { parseAddress } from '../../runtime/address.js';
import type { Context } from '../../runtime/context.js';
import { SECOND } from '../../runtime/time.js';
import type { WorkerProcess } from './launch.js';

/** The workers. One that exits is replaced. */
export interface WorkerPool {
  readonly address: string;
  /** Of the pages that they have. */
  readonly paths: readonly string[];
  /** Those that accept connections now, the oldest first. */
  serving(): WorkerProcess[];
  restarts(): number;
  /** Lets each drain. */
  stop(): Promise<void>;
}

export interface WorkerPoolOptions extends Pick<Context, 'log' | 'problems'> {
  readonly size: number;
  readonly port: number;
  readonly drainTimeout: number;
  launch(port: number): WorkerProcess;
}

const MIN_BACKOFF = SECOND / 4;
const MAX_BACKOFF = 5 * SECOND;
/** What a worker gets, after its drain, to close its stores and write its last lines. */
const SHUTDOWN_TIMEOUT = 15 * SECOND;

/** Resolves when all of them serve. If one cannot, the rest are stopped and its error is thrown. */
export async function startWorkerPool(options: WorkerPoolOptions): Promise<WorkerPool> {
  const { size, drainTimeout, log, problems } = options;
  const alive = new Set<WorkerProcess>();
  const stopping = new AbortController();
  const serving = (): WorkerProcess[] => [...alive].filter((worker) => worker.serving());
  let { port } = options;
  let restarts = 0;

  function launch(): WorkerProcess {
    const worker = options.launch(port);
    alive.add(worker);
    worker.ended.then(() => alive.delete(worker));
    worker.started.then(
      () => {
        log.info({ worker: worker.id, pid: worker.pid }, 'a worker is ready');
        if (serving().length === size) problems.clear('workers');
      },
      // That is reported when it exits.
      () => {},
    );
    return worker;
  }

  /** A worker cannot ignore SIGHUP until it has loaded. One that it ends, or that is stopped, is launched again. */
  async function launchServing(): Promise<WorkerProcess> {
    const worker = launch();
    try {
      await worker.started;
      return worker;
    } catch (error) {
      if (!worker.interrupted() || stopping.signal.aborted) throw error;
      return launchServing();
    }
  }

  /** Workers that ask for port 0 share one port only while one of them holds it. After that they must name it. */
  function keepPort(address: string): void {
    if (port !== 0 || serving().length > 0) return;
    port = parseAddress(address).port;
    for (const starting of alive) starting.kill();
  }

  async function supervise(first: WorkerProcess, address: string): Promise<void> {
    for (let worker = first, pause = MIN_BACKOFF; ; worker = launch(), restarts++) {
      const began = performance.now();
      const cause = await worker.ended;
      if (stopping.signal.aborted) return;
      problems.report('workers', cause);
      keepPort(address);
      pause = performance.now() - began > 2 * MAX_BACKOFF ? MIN_BACKOFF : Math.min(2 * pause, MAX_BACKOFF);
      await sleep(pause, undefined, { signal: stopping.signal }).catch(() => {});
      if (stopping.signal.aborted) return;
    }
  }

  async function stop(): Promise<void> {
    stopping.abort();
    const limit = setTimeout(() => {
      for (const worker of alive) worker.kill();
    }, drainTimeout + SHUTDOWN_TIMEOUT);
    // One that is still starting might miss the message.
    for (const { call, started } of alive) started.then(() => call('stop')).catch(() => {});
    await Promise.all([...alive].map(({ ended }) => ended));
    clearTimeout(limit);
  }

  try {
    // One goes first, so that what is wrong with the set-up is said once, and a new CA is made once.
    const first = await launchServing();
    const { address, paths } = await first.started;
    const others = await Promise.all(Array.from({ length: size - 1 }, launchServing));
    for (const worker of [first, ...others]) void supervise(worker, address);
    return { address, paths, serving, restarts: () => restarts, stop };
  } catch (error) {
    await stop();
    throw error;
  }
}
