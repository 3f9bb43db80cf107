import type { KubernetesContext } from '../kubernetes/context.js';
import { hasStatus } from '../kubernetes/error.js';
import { pages } from '../kubernetes/list.js';
import { MANAGED_BY } from '../kubernetes/secrets.js';
import { readCsr } from '../pki/csr.js';
import { CLIENT_AUTH, DIGITAL_SIGNATURE, SERVER_AUTH } from '../pki/extensions.js';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { ignoring, requestObjects } from './request-objects.js';
import type { LeafRequest, Upstream } from './upstream.js';
import { KEY_ENCIPHERMENT, notForwardable, requestedUsages } from './vet-csr.js';

export interface CertManagerOptions {
  readonly issuerRef: { readonly name: string; readonly kind: string; readonly group: string };
  /** Where the requests are made. By default, where our own objects live. */
  readonly namespace?: string;
  readonly timeout: number;
}

interface Condition {
  readonly type: string;
  readonly status: string;
  readonly reason?: string;
  readonly message?: string;
}

interface CertificateRequest {
  readonly metadata: {
    readonly name: string;
    readonly creationTimestamp: string;
    readonly annotations?: Record<string, string>;
  };
  readonly status?: { readonly certificate?: string; readonly ca?: string; readonly conditions?: Condition[] };
}

const GROUP = 'cert-manager.io';
const RESOURCE = 'certificaterequests';
const VERBS = ['create', 'get', 'list', 'delete'];

/** How long its maker waits for a request. Other CAs in the namespace may wait longer than we do. */
const TIMEOUT_ANNOTATION = 'castellan/timeout-seconds';
const SWEEP_INTERVAL = 10 * MINUTE;
/** An automatic approver has answered by then. */
const APPROVAL_NOTICE = 2 * SECOND;

/** cert-manager's CertificateRequest, which any of its issuers serves. Approval is left to its approvers. */
export function certManagerUpstream(options: CertManagerOptions, context: Context & KubernetesContext): Upstream {
  const { issuerRef, timeout } = options;
  const { kubernetes, clock, log, problems } = context;
  const issuer = `${issuerRef.kind} ${issuerRef.name}`;
  const objects = requestObjects('CertificateRequest', timeout, context);
  const ownNamespace = async (): Promise<string> => options.namespace ?? (await kubernetes()).namespace;
  let sweepAt = 0;
  let closed = false;

  /** Deletes the requests that nobody waits for, as after a crash. cert-manager cleans up only after a Certificate. */
  async function sweep(collection: string): Promise<void> {
    const cluster = await kubernetes();
    const now = await cluster.now();
    const query = {
      labelSelector: Object.entries(MANAGED_BY)
        .map((label) => label.join('='))
        .join(),
    };
    for await (const { items } of pages<CertificateRequest>(cluster, collection, { query })) {
      for (const { name, creationTimestamp, annotations } of items.map(({ metadata }) => metadata)) {
        if (closed) return;
        // NaN without the annotation, so a request that is not ours is never due.
        const dueAt = Date.parse(creationTimestamp) + Number(annotations?.[TIMEOUT_ANNOTATION]) * SECOND + MINUTE;
        if (dueAt < now) await objects.api('DELETE', `${collection}/${name}`).catch(ignoring(404));
      }
    }
  }

  async function submit(csr: string, ttl: number, terms: { usages: string[]; isCA?: true }): Promise<string> {
    const namespace = await ownNamespace();
    const collection = `/apis/${GROUP}/v1/namespaces/${namespace}/${RESOURCE}`;
    if (!closed && clock() >= sweepAt) {
      sweepAt = clock() + SWEEP_INTERVAL;
      objects.track(problems.watch('abandoned CertificateRequests', () => sweep(collection)));
    }
    const request = Buffer.from(csr).toString('base64');
    const spec = { request, duration: `${Math.ceil(ttl / SECOND)}s`, issuerRef, ...terms };
    let conditions: readonly Condition[] | undefined;
    // A person may be the approver of an intermediate. Leaves are too many for that, and for the log.
    let noticeAt = terms.isCA ? clock() + APPROVAL_NOTICE : Infinity;

    return objects
      .submit<CertificateRequest>({
        collection,
        annotations: { [TIMEOUT_ANNOTATION]: String(Math.ceil(timeout / SECOND)) },
        fields: { apiVersion: `${GROUP}/v1`, kind: 'CertificateRequest', spec },
        async outcome(object, name) {
          conditions = object.status?.conditions ?? [];
          const pem = certificateOf(object, `CertificateRequest ${namespace}/${name} for ${issuer}`);
          if (!pem && !holds(conditions, 'Approved') && clock() >= noticeAt) {
            noticeAt = Infinity;
            log.warn(`our intermediate is waiting for approval, as by: cmctl approve -n ${namespace} ${name}`);
          }
          return pem;
        },
        whyLate: () => whyLate(conditions, issuer),
      })
      .catch((cause: unknown) => {
        // Once conditions have been read, the object had been created.
        if (hasStatus(cause, 404) && conditions) throw new Error('someone deleted the request', { cause });
        if (hasStatus(cause, 404))
          throw new Error(`check that cert-manager is installed, and that namespace ${namespace} exists`, { cause });
        if (hasStatus(cause, 400, 403, 406, 422) && /denied (the )?request/.test(cause.message))
          throw refusal('upstream_denied', 'the upstream CA refused the request', { cause });
        throw cause;
      });
  }

  return {
    name: `cert-manager ${issuer}`,
    copiesNames: true,
    minTtl: 0,
    signLeaf: async (request) => submit(request.csr, request.ttl, { usages: leafUsages(request) }),
    signCa: ({ csr, ttl }) => submit(csr, ttl, { isCA: true, usages: ['cert sign', 'crl sign'] }),
    async check() {
      const namespace = await ownNamespace();
      const missing: string[] = [];
      for (const verb of VERBS)
        if (!(await objects.allowed({ group: GROUP, resource: RESOURCE, namespace, verb }))) missing.push(verb);
      if (missing.length > 0) {
        throw new Error(
          `our account lacks ${missing.join(', ')} on ${RESOURCE}.${GROUP} in namespace ${namespace}; add that to its Role`,
        );
      }
    },
    close() {
      closed = true;
      return objects.close();
    },
  };
}

const holds = (conditions: readonly Condition[], type: string): Condition | undefined =>
  conditions.find((condition) => condition.type === type && condition.status === 'True');

const wordsOf = ({ reason, message }: Condition): string => [reason, message].filter(Boolean).join(': ');

/** Undefined while the request is pending. Throws if it has ended without a certificate. */
function certificateOf({ status }: CertificateRequest, title: string): string | undefined {
  const { certificate, ca = '', conditions = [] } = status ?? {};
  const [denied, invalid] = [holds(conditions, 'Denied'), holds(conditions, 'InvalidRequest')];
  if (denied) {
    const cause = `${title} is Denied: ${wordsOf(denied)}`;
    throw refusal('upstream_denied', 'the upstream CA refused the request', { cause });
  }
  if (invalid) {
    const cause = `${title} is invalid: ${wordsOf(invalid)}`;
    throw refusal('upstream_invalid', 'the upstream CA cannot use the request', { cause });
  }
  const failed = conditions.find(({ type, reason }) => type === 'Ready' && reason === 'Failed');
  if (failed) throw new Error(`${title} is ${wordsOf(failed)}`);
  if (!certificate || !holds(conditions, 'Ready')) return undefined;
  // `ca` is the top of the chain as the issuer knows it, which may be an intermediate.
  return [certificate, ca].map((pem) => Buffer.from(pem, 'base64').toString()).join('\n');
}

function whyLate(conditions: readonly Condition[] | undefined, issuer: string): string {
  if (!conditions) return 'the API server is slow, or too many requests are waiting';
  if (!holds(conditions, 'Approved'))
    return `nobody approved the request; check that cert-manager is running, and that an approver covers ${issuer}`;
  const ready = conditions.find(({ type }) => type === 'Ready');
  return ready ? `${issuer} says ${wordsOf(ready)}` : `check that a controller serves ${issuer}`;
}

/** If the CSR has usages, cert-manager takes only the very same ones, and in the same order. */
function leafUsages({ csr, keyFamily }: LeafRequest): string[] {
  const asked = requestedUsages(readCsr(csr).der);
  const silent = asked.keyUsage === undefined && asked.extendedKeyUsage === undefined;
  const usual = DIGITAL_SIGNATURE | (keyFamily === 'RSA' ? KEY_ENCIPHERMENT : 0);
  const { keyUsage = 0, extendedKeyUsage = [] } = silent
    ? { keyUsage: usual, extendedKeyUsage: [SERVER_AUTH, CLIENT_AUTH] }
    : asked;
  if (!(keyUsage & DIGITAL_SIGNATURE && [SERVER_AUTH, CLIENT_AUTH].every((oid) => extendedKeyUsage.includes(oid))))
    throw notForwardable('it must ask for no usages at all, or for digitalSignature, serverAuth and clientAuth');
  return [
    'digital signature',
    ...(keyUsage & KEY_ENCIPHERMENT ? ['key encipherment'] : []),
    ...extendedKeyUsage.map((oid) => (oid === SERVER_AUTH ? 'server auth' : 'client auth')),
  ];
}
