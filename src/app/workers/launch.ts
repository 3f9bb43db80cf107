import cluster from 'node:cluster';
import { fileURLToPath } from 'node:url';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { channel, type PrimaryCalls, type RemoteCall, type WorkerCalls } from './channel.js';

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
  /** The signal that ended it, if one has. */
  endedBy(): NodeJS.Signals | null;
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
  cluster.setupPrimary({
    exec: fileURLToPath(new URL('./worker.js', import.meta.url)),
    args: [],
    stdio: ['ignore', 'pipe', 'inherit', 'ipc'],
    serialization: 'advanced',
  });
  const worker = cluster.fork();

  let rest = Buffer.alloc(0);
  worker.process.stdout?.on('data', (chunk: Buffer) => {
    const data = Buffer.concat([rest, chunk]);
    const end = data.lastIndexOf(NEWLINE) + 1;
    if (end > 0) audit(data.subarray(0, end));
    rest = data.subarray(end);
  });

  let failure: Error | undefined;
  let serving = false;
  worker.on('error', (cause) => {
    failure ??= new Error('cannot run a worker', { cause });
  });
  worker.on('disconnect', () => {
    serving = false;
  });
  const ended = new Promise<Error>((resolve) =>
    worker.process.on('close', (code, signal) => {
      serving = false;
      resolve(failure ?? new Error(`a worker ended with ${signal ?? `exit code ${code}`}`));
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
    failed({ name, message }) {
      failure = new (ERRORS[name] ?? Error)(message);
    },
    draining() {
      serving = false;
    },
  });
  const { id, process: child } = worker;
  return {
    id,
    pid: child.pid,
    call,
    started,
    ended,
    serving: () => serving,
    endedBy: () => child.signalCode,
    kill: () => void child.kill('SIGKILL'),
  };
}
