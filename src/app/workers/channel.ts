import type { Worker } from 'node:cluster';
import { explain } from '../../runtime/errors.js';
import { SECOND } from '../../runtime/time.js';
import type { Page } from '../../server/http.js';
import type { MetricFamily } from '../../server/merged-metrics.js';
import type { Totals } from '../../server/status-page/rates.js';

/** The settings as the primary read them, so that a worker which starts later has the same as the others. */
export interface WorkerSettings {
  readonly settings: unknown;
  /** Where their relative paths start. */
  readonly directory: string;
  readonly port: number;
  /** False until a worker has served. */
  readonly joining: boolean;
}

/** What a worker may ask of the primary. */
export interface PrimaryCalls {
  settings(): WorkerSettings;
  serving(state: { address: string; paths: string[] }): void;
  /** Says that the worker's event loop turns, and what its `/readyz` says. */
  heartbeat(readiness: Page): void;
  failed(error: { name: string; message: string }): void;
  draining(): void;
  /** Takes the worker's own totals, and gives the pool's since that worker began. */
  totals(own: Totals): Totals;
}

/** What the primary may ask of a worker. */
export interface WorkerCalls {
  page(path: string): Page | Promise<Page>;
  metrics(): Promise<MetricFamily[]>;
  /** Takes the settings of the start, with another policy or other admin roles. */
  reload(source: Pick<WorkerSettings, 'settings' | 'directory'>): void;
  stop(): void;
}

type Calls<T> = Record<keyof T, (argument: never) => unknown>;
export type RemoteCall<T extends Calls<T>> = <Name extends keyof T & string>(
  name: Name,
  ...argument: Parameters<T[Name]>
) => Promise<Awaited<ReturnType<T[Name]>>>;

interface Message {
  readonly id: number;
  /** Absent in an answer. */
  readonly name?: string;
  readonly value?: unknown;
  readonly failure?: string;
}

const REPLY_TIMEOUT = 5 * SECOND;

/** Answers the other process with `own`, and gives a way to ask it. `worker` is the IPC channel, at either end. */
export function channel<Remote extends Calls<Remote>>(
  worker: Worker,
  own: PrimaryCalls | WorkerCalls,
  timeout: number = REPLY_TIMEOUT,
): RemoteCall<Remote> {
  const waiting = new Map<number, (answer: Message) => void>();
  let lastId = 0;
  const ended = (id: number): void => waiting.get(id)?.({ id, failure: 'the other process has ended' });

  worker.on('disconnect', () => [...waiting.keys()].forEach(ended));
  worker.on('message', async (message: Message) => {
    const { id, name, value } = message;
    if (name === undefined) return waiting.get(id)?.(message);
    const answer = await Promise.resolve()
      .then(() => Reflect.get(own, name)(value))
      .then(
        (result) => ({ id, value: result }),
        (error: unknown) => ({ id, failure: explain(error) }),
      );
    worker.send(answer, () => {});
  });

  return (name, ...[value]) =>
    new Promise((resolve, reject) => {
      const id = ++lastId;
      const timer = setTimeout(() => waiting.get(id)?.({ id, failure: 'the other process did not answer' }), timeout);
      waiting.set(id, (answer) => {
        waiting.delete(id);
        clearTimeout(timer);
        if (answer.failure === undefined) resolve(answer.value as never);
        else reject(new Error(answer.failure));
      });
      worker.send({ id, name, value }, (error) => error && ended(id));
    });
}
