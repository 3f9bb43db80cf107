import { z } from 'zod';
import { parseCertificate } from '../pki/certificate.js';
import { parseJoinToken } from '../protocol/join-token.js';
import { MAX_CREDENTIAL_BYTES } from './chain.js';
import { SERVICE_ACCOUNT } from './identity.js';
import type { Credentials } from './verifier.js';

type Claims = Record<string, string | undefined>;

const MAX_LENGTH = 256;

const text = z.string().optional().catch(undefined);
const jwtPayload = z.object({
  iss: text,
  sub: text,
  'kubernetes.io': z
    .object({ pod: z.object({ name: text }) })
    .optional()
    .catch(undefined),
});

/**
 * Who a caller says it is, for the audit line of a refusal. Anyone can write any of it, so each value is cut short and
 * kept to printable ASCII. Nothing secret is read.
 */
export function unverifiedClaims(credentials: Credentials, impersonate?: string): Claims | undefined {
  const { token = '' } = credentials;
  const claims = Object.entries({
    ...(token.length <= MAX_CREDENTIAL_BYTES && {
      ...ifReadable(() => ofJwt(token)),
      joinToken: parseJoinToken(token)?.name,
    }),
    ...ifReadable(() => ofCertificate(credentials.certificates()[0])),
    cluster: credentials.header('clusterid'),
    impersonate,
  }).flatMap(([name, value]) => (value ? [[name, value.slice(0, MAX_LENGTH).replace(/[^ -~]/g, '?')]] : []));
  return claims.length > 0 ? Object.fromEntries(claims) : undefined;
}

function ofJwt(token: string): Claims {
  const [, payload = ''] = token.split('.');
  const {
    iss,
    sub,
    'kubernetes.io': bound,
  } = jwtPayload.parse(JSON.parse(Buffer.from(payload, 'base64url').toString()));
  return { issuer: iss, subject: sub, ...SERVICE_ACCOUNT.exec(sub ?? '')?.groups, pod: bound?.pod.name };
}

function ofCertificate(der: Buffer | undefined): Claims {
  const leaf = der && parseCertificate(der);
  return { id: leaf?.uris[0], serial: leaf?.serial, certificateIssuer: leaf?.issuerName };
}

function ifReadable(read: () => Claims): Claims {
  try {
    return read();
  } catch {
    return {};
  }
}
