import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Call, Method } from '../kubernetes/cluster.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import { hasStatus, KubernetesError, retryAfterOf } from '../kubernetes/error.js';
import { MANAGED_BY } from '../kubernetes/secrets.js';
import type { Context } from '../runtime/context.js';
import { explain } from '../runtime/errors.js';
import { CallTimeout, outsideCalls } from '../runtime/outside.js';
import { SECOND } from '../runtime/time.js';

/** A Kubernetes object that asks a controller for one certificate. */
export interface RequestObject<T> {
  /** The API path that it is created under. */
  readonly collection: string;
  readonly annotations?: Record<string, string>;
  /** Everything but its metadata. */
  readonly fields: object;
  /** Looks at the object as it now is. Gives PEM, or undefined to look again. Throws if none will come. */
  outcome(object: T, name: string): Promise<string | undefined>;
  /** What to tell the operator when the time is up. */
  whyLate(): string;
}

/** Such objects, from creation to deletion. */
export interface RequestObjects {
  /** A call to the API server, with retries. */
  api<T>(method: Method, path: string, call?: Call): Promise<T>;
  /** Whether our account may act on the resource that `attributes` describe. */
  allowed(attributes: object): Promise<boolean>;
  /** Gives what the controller wrote. The object is deleted however that ends. */
  submit<T>(request: RequestObject<T>): Promise<string>;
  /** Has `close` wait for `work`, which must not reject. */
  track(work: Promise<unknown>): void;
  /** Gives up on the requests under way, and resolves once their objects are gone. */
  close(): Promise<void>;
}

const CONCURRENCY = 64;
const FIRST_POLL = 20;

export function requestObjects(
  kind: string,
  timeout: number,
  { kubernetes, problems }: Context & KubernetesContext,
): RequestObjects {
  const inTurn = outsideCalls('the signer', { timeout, attempts: 1, concurrency: CONCURRENCY });
  const transient = (error: unknown): boolean => error instanceof KubernetesError && error.transient;
  const retried = outsideCalls('the API server', {
    timeout,
    transient,
    retryAfter: retryAfterOf,
    concurrency: 2 * CONCURRENCY,
  });
  const underWay = new Set<Promise<unknown>>();
  let closed = false;

  const api = <T>(method: Method, path: string, call: Call = {}): Promise<T> =>
    retried(async (signal) => (await kubernetes()).request<T>(method, path, { ...call, signal }));

  async function obtain<T>(name: string, request: RequestObject<T>, signal: AbortSignal): Promise<string> {
    const { collection, annotations, fields } = request;
    const metadata = { name, labels: MANAGED_BY, annotations };
    // Our name for it is random, so a conflict means that an earlier attempt of ours got through.
    await api('POST', collection, { body: { ...fields, metadata } }).catch(ignoring(409));
    for (let pause = FIRST_POLL; !signal.aborted && !closed; pause = Math.min(1.5 * pause, SECOND)) {
      const pem = await request.outcome(await api<T>('GET', `${collection}/${name}`), name);
      if (pem) return pem;
      await sleep(pause);
    }
    throw new Error('the wait for the signer was cut short');
  }

  async function remove(collection: string, name: string): Promise<void> {
    await api('DELETE', `${collection}/${name}`)
      .catch(ignoring(404))
      .then(
        () => problems.clear('upstream cleanup'),
        (error: unknown) =>
          problems.report('upstream cleanup', `cannot delete a ${kind}: ${explain(error).replaceAll(name, 'NAME')}`),
      );
  }

  function track(work: Promise<unknown>): void {
    underWay.add(work);
    void work.finally(() => underWay.delete(work));
  }

  return {
    api,
    track,
    async allowed(resourceAttributes) {
      const path = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
      const body = { spec: { resourceAttributes } };
      return (await api<{ status: { allowed: boolean } }>('POST', path, { body })).status.allowed;
    },
    submit: (request) =>
      inTurn((signal) => {
        if (closed) throw new Error('the CA is stopping');
        const name = `castellan-${randomBytes(12).toString('hex')}`;
        const outcome = obtain(name, request, signal);
        // The caller does not wait for the deletion.
        track(outcome.catch(() => {}).then(() => remove(request.collection, name)));
        return outcome;
      }).catch((cause: unknown) => {
        if (!(cause instanceof CallTimeout)) throw cause;
        throw new Error(`no certificate came; ${request.whyLate()}`, { cause });
      }),
    async close() {
      closed = true;
      await Promise.all(underWay);
    },
  };
}

export function ignoring(status: number): (error: unknown) => undefined {
  return (error) => {
    if (!hasStatus(error, status)) throw error;
  };
}
