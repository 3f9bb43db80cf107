import type { KubernetesContext } from '../kubernetes/context.js';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import { ignoring, requestObjects } from './request-objects.js';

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
const APPROVED = { type: 'Approved', status: 'True', reason: 'CastellanApproved', message: 'The caller was verified.' };

/** One that a crash leaves behind does no harm, and Kubernetes' own cleaner deletes it within a day. */
export function signingRequests(
  { approve, timeout }: { readonly approve: boolean; readonly timeout: number },
  context: Context & KubernetesContext,
): SigningRequests {
  const objects = requestObjects('CSR object', timeout, context);

  return {
    submit(spec, annotations) {
      const { signerName } = spec;
      let mustApprove = approve;
      return objects.submit<SigningRequest>({
        collection: COLLECTION,
        annotations,
        fields: { spec },
        async outcome(object, name) {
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
            mustApprove = !(await objects.api('PUT', `${COLLECTION}/${name}/approval`, { body }).catch(ignoring(409)));
          }
          return undefined;
        },
        whyLate: () => `check that a controller ${approve ? 'signs' : 'approves and signs'} for ${signerName}`,
      });
    },

    async requireAccess(signerName) {
      const allowed = (attributes: object): Promise<boolean> => objects.allowed({ group: GROUP, ...attributes });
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

    close: objects.close,
  };
}
