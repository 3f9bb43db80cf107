import { z } from 'zod';
import type { KubernetesContext } from '../kubernetes/context.js';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import { duration } from '../runtime/settings.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { signingRequests } from './kubernetes-requests.js';
import type { Upstream } from './upstream.js';

const DOMAIN = '[a-z0-9][a-z0-9-]*(\\.[a-z0-9][a-z0-9-]*)+';
const SIGNER = '[a-z0-9]([a-z0-9.-]{0,315}[a-z0-9])?';
const CERT_SIGNER = new RegExp(`^${SIGNER}$`);

const notBuiltIn = [
  (name: string) => name.split('/')[0] !== 'kubernetes.io',
  "Kubernetes' own signers issue no certificate that a mesh can use; name another signer",
] as const;

export const kubernetesCaSettings = z.strictObject({
  type: z.literal('kubernetes'),
  signerName: z
    .string()
    .regex(new RegExp(`^${DOMAIN}/${SIGNER}$`), 'must be DOMAIN/NAME, as in clusterissuers.cert-manager.io/mesh')
    .refine(...notBuiltIn),
  approve: z.boolean().default(true),
  timeout: duration().prefault('30s'),
});

export const kubernetesLeafSettings = kubernetesCaSettings.extend({
  signerDomain: z
    .string()
    .regex(new RegExp(`^${DOMAIN}$`), 'must be a DNS name, as in clusterissuers.cert-manager.io')
    .refine(...notBuiltIn)
    .optional(),
});

/** The API server refuses a smaller `expirationSeconds`. */
const MIN_TTL = 10 * MINUTE;

/** The Kubernetes CSR API, with whichever controller serves the signer. */
export function kubernetesUpstream(
  settings: z.output<typeof kubernetesLeafSettings>,
  context: Context & KubernetesContext,
): Upstream {
  const { signerName, signerDomain } = settings;
  const requests = signingRequests(settings, context);

  function signerFor(certSigner: string | undefined): string {
    if (certSigner === undefined) return signerName;
    if (!signerDomain) throw refusal('cert_signer_denied', 'this CA takes no CertSigner, as it has no signerDomain');
    if (!CERT_SIGNER.test(certSigner))
      throw refusal('cert_signer_invalid', 'CertSigner must be a lower-case name, without its domain');
    return `${signerDomain}/${certSigner}`;
  }

  const terms = (csr: string, ttl: number) => ({
    request: Buffer.from(csr).toString('base64'),
    expirationSeconds: Math.ceil(ttl / SECOND),
  });

  return {
    name: `Kubernetes signer ${signerName}`,
    copiesNames: true,
    minTtl: MIN_TTL,
    async signLeaf({ csr, keyFamily, ttl, certSigner }) {
      const usages = [
        'digital signature',
        ...(keyFamily === 'RSA' ? ['key encipherment'] : []),
        'server auth',
        'client auth',
      ];
      return requests.submit({ ...terms(csr, ttl), signerName: signerFor(certSigner), usages });
    },
    signCa: ({ csr, ttl }) =>
      requests.submit(
        { ...terms(csr, ttl), signerName, usages: ['cert sign', 'crl sign'] },
        // The API has no field for this. The annotation is cert-manager's.
        { 'experimental.cert-manager.io/request-is-ca': 'true' },
      ),
    check: () => requests.requireAccess(signerName),
    close: requests.close,
  };
}
