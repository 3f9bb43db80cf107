import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Call, Method } from '../kubernetes/cluster.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import { hasStatus, KubernetesError, retryAfterOf } from '../kubernetes/error.js';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import { explain } from '../runtime/errors.js';
import { CallTimeout, outsideCalls } from '../runtime/outside.js';
import { SECOND } from '../runtime/time.js';

export interface RequestSpec {
  readonly request: string;
  readonly signerName: string;
  readonly expirationSeconds: number;
  readonly usages: readonly string[];
}

interface SigningRequest {
  readonly status?: {
    readonly certificate?: string;
    readonly conditions?: readonly { type: string; status: string; reason?: string; message?: string }[];
  };
}

/** CertificateSigningRequest objects, from creation to deletion. */
export interface SigningRequests {
  /** Gives what the signer wrote, as PEM. The object is deleted however that ends. */
  submit(spec: RequestSpec, annotations?: Record<string, string>): Promise<string>;
  requireAccess(signerName: string): Promise<void>;
  /** Gives up on the requests under way, and resolves once their objects are gone. */
  close(): Promise<void>;
}

const GROUP = 'certificates.k8s.io';
const RESOURCE = 'certificatesigningrequests';
const COLLECTION = `/apis/${GROUP}/v1/${RESOURCE}`;
const LABELS = { 'app.kubernetes.io/managed-by': 'castellan' };
const APPROVED = { type: 'Approved', status: 'True', reason: 'CastellanApproved', message: 'The caller was verified.' };

const CONCURRENCY = 64;
const FIRST_POLL = 20;

export function signingRequests(
  { approve, timeout }: { readonly approve: boolean; readonly timeout: number },
  { kubernetes, problems }: Context & KubernetesContext,
): SigningRequests {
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

  /** Our name for it is random, so a conflict means that an earlier attempt of ours got through. */
  async function create(name: string, spec: RequestSpec, annotations?: Record<string, string>): Promise<void> {
    await api('POST', COLLECTION, { body: { metadata: { name, labels: LABELS, annotations }, spec } }).catch(
      ignoring(409),
    );
  }

  async function outcomeOf(name: string, { signerName }: RequestSpec, signal: AbortSignal): Promise<string> {
    let mustApprove = approve;
    for (let pause = FIRST_POLL; !signal.aborted && !closed; pause = Math.min(1.5 * pause, SECOND)) {
      const object = await api<SigningRequest>('GET', `${COLLECTION}/${name}`);
      const { certificate, conditions = [] } = object.status ?? {};
      for (const { type, status, reason, message } of conditions) {
        const cause = `${name} for ${signerName} is ${type}: ${[reason, message].filter(Boolean).join(': ')}`;
        if (status === 'True' && type === 'Failed') throw new Error(cause);
        if (status === 'True' && type === 'Denied')
          throw refusal('upstream_denied', 'the upstream CA refused the request', { cause });
      }
      if (certificate) return Buffer.from(certificate, 'base64').toString();
      if (mustApprove && !conditions.some(({ type }) => type === APPROVED.type)) {
        // On a conflict someone else has written to it, and may have denied it. The next poll sees that.
        const body = { ...object, status: { conditions: [...conditions, APPROVED] } };
        mustApprove = !(await api('PUT', `${COLLECTION}/${name}/approval`, { body }).catch(ignoring(409)));
      }
      await sleep(pause);
    }
    throw new Error('the wait for the signer was cut short');
  }

  /** One that is left behind does no harm, and Kubernetes' own cleaner deletes it within a day. */
  async function remove(name: string): Promise<void> {
    await api('DELETE', `${COLLECTION}/${name}`)
      .catch(ignoring(404))
      .then(
        () => problems.clear('upstream cleanup'),
        (error: unknown) =>
          problems.report('upstream cleanup', `cannot delete a CSR object: ${explain(error).replaceAll(name, 'NAME')}`),
      );
  }

  function track(work: Promise<unknown>): void {
    underWay.add(work);
    void work.finally(() => underWay.delete(work));
  }

  return {
    submit: (spec, annotations) =>
      inTurn((signal) => {
        if (closed) throw new Error('the CA is stopping');
        const name = `castellan-${randomBytes(12).toString('hex')}`;
        const outcome = create(name, spec, annotations).then(() => outcomeOf(name, spec, signal));
        // The caller does not wait for the deletion.
        track(outcome.catch(() => {}).then(() => remove(name)));
        return outcome;
      }).catch((cause: unknown) => {
        if (!(cause instanceof CallTimeout)) throw cause;
        const who = approve ? 'signs' : 'approves and signs';
        throw new Error(`no certificate came; check that a controller ${who} for ${spec.signerName}`, { cause });
      }),

    async requireAccess(signerName) {
      async function allowed(attributes: object): Promise<boolean> {
        const body = { spec: { resourceAttributes: { group: GROUP, ...attributes } } };
        const path = '/apis/authorization.k8s.io/v1/selfsubjectaccessreviews';
        return (await api<{ status: { allowed: boolean } }>('POST', path, { body })).status.allowed;
      }
      const missing: string[] = [];
      for (const verb of ['create', 'get', 'delete'])
        if (!(await allowed({ verb, resource: RESOURCE }))) missing.push(`${verb} on ${RESOURCE}`);
      if (approve) {
        if (!(await allowed({ verb: 'update', resource: RESOURCE, subresource: 'approval' })))
          missing.push(`update on ${RESOURCE}/approval`);
        const approves = (name: string): Promise<boolean> => allowed({ verb: 'approve', resource: 'signers', name });
        if (!(await approves(signerName)) && !(await approves(signerName.replace(/\/.*/, '/*'))))
          missing.push(`approve on signers named ${signerName}`);
      }
      if (missing.length > 0) throw new Error(`our account lacks ${missing.join(', ')}; add that to its ClusterRole`);
    },

    async close() {
      closed = true;
      await Promise.all(underWay);
    },
  };
}

function ignoring(status: number): (error: unknown) => undefined {
  return (error) => {
    if (!hasStatus(error, status)) throw error;
  };
}
