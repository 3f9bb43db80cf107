import cluster from 'node:cluster';
import { fileURLToPath } from 'node:url';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import type { Page } from '../../server/http.js';
import { channel, type PrimaryCalls, type RemoteCall, type WorkerCalls } from './channel.js';
import { startWatchdog } from './watchdog.js';

/** One worker, as the primary sees it. */
export interface WorkerProcess {
  readonly id: number;
  readonly pid?: number;
  readonly call: RemoteCall<WorkerCalls>;
  /** Rejects, with the worker's own error, if it ends before it serves. */
  readonly started: Promise<{ address: string; paths: string[] }>;
  /** Gives the cause, once the process has ended and its last audit line has been passed on. */
  readonly ended: Promise<Error>;
  serving(): boolean;
  /** Its `/readyz` at its last heartbeat, unless that was long ago. */
  readiness(): Page | undefined;
  /** Whether it was ended by SIGHUP or for hanging, neither of which says that its set-up is wrong. */
  interrupted(): boolean;
  kill(): void;
}

export interface PrimaryServices extends Pick<PrimaryCalls, 'settings' | 'totals'> {
  /** Takes whole lines only. */
  audit(lines: Buffer): void;
}

const NEWLINE = 0x0a;
/** These decide the exit code. */
const ERRORS: Record<string, new (message: string) => Error> = { UsageError, NeedsOperator };

export function launchWorker({ settings, totals, audit }: PrimaryServices): WorkerProcess {
  // Workers accept from one shared socket. With round-robin, the primary would accept without bound, and hand a
  // connection to a worker that is stopped, which loses it.
  cluster.schedulingPolicy = cluster.SCHED_NONE;
  cluster.setupPrimary({
    exec: fileURLToPath(new URL('./worker.js', import.meta.url)),
    args: [],
    stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
    serialization: 'advanced',
  });
  const worker = cluster.fork();
  const { id, process: child } = worker;
  const kill = (): void => void child.kill('SIGKILL');

  let rest = Buffer.alloc(0);
  child.stdout?.on('data', (chunk: Buffer) => {
    const data = Buffer.concat([rest, chunk]);
    const end = data.lastIndexOf(NEWLINE) + 1;
    if (end > 0) audit(data.subarray(0, end));
    rest = data.subarray(end);
  });

  let failure: Error | undefined;
  let hang: Error | undefined;
  let serving = false;
  let readiness: Page | undefined;
  const watchdog = startWatchdog(child.pid, (cause) => {
    hang = cause;
    kill();
  });
  worker.on('error', (cause) => {
    failure ??= new Error('cannot run a worker', { cause });
  });
  worker.on('disconnect', () => {
    serving = false;
  });
  const ended = new Promise<Error>((resolve) =>
    child.on('close', (code, signal) => {
      serving = false;
      watchdog.close();
      resolve(failure ?? hang ?? new Error(`a worker ended with ${signal ?? `exit code ${code}`}`));
    }),
  );

  let begin: PrimaryCalls['serving'];
  const started: WorkerProcess['started'] = new Promise((resolve, reject) => {
    begin = resolve;
    ended.then(reject);
  });
  const call = channel<WorkerCalls>(worker, {
    settings,
    totals,
    serving(state) {
      serving = true;
      begin(state);
    },
    heartbeat(page) {
      readiness = page;
      watchdog.heartbeat();
    },
    failed({ name, message }) {
      failure = new (ERRORS[name] ?? Error)(message);
    },
    draining() {
      serving = false;
    },
  });
  return {
    id,
    pid: child.pid,
    call,
    started,
    ended,
    serving: () => serving,
    readiness: () => (watchdog.responsive() ? readiness : undefined),
    interrupted: () => hang !== undefined || child.signalCode === 'SIGHUP',
    kill,
  };
}
