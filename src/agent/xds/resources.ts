import { createHash } from 'node:crypto';
import { type Any, Secret } from '../../generated/envoy/service/secret/v3/sds.js';
import { writeCertificates } from '../../pki/certificate.js';
import { writePrivateKey } from '../../pki/signer.js';
import type { FederatedRoots } from '../identity/federated.js';
import { certificatesOf, crlsOf, type SdsSecret } from './secrets.js';
import { bundlesOf, spiffeValidation } from './trust-domains.js';

export const SECRET_TYPE = 'type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret';

/** From the certificates and CRLs alone: Envoy shows the version on its admin pages. */
export function versionOf(secrets: readonly SdsSecret[], federated?: FederatedRoots): string {
  const contents = secrets.map((secret) => [
    secret.name,
    certificatesOf(secret).map(({ fingerprint }) => fingerprint),
    crlsOf(secret),
    ...bundlesOf(secret, federated),
  ]);
  return createHash('sha256').update(JSON.stringify(contents)).digest('hex').slice(0, 16);
}

export function resourceOf(secret: SdsSecret, federated?: FederatedRoots): Any {
  const { name, part, feed } = secret;
  const inline = (pem: string) => ({ inlineBytes: Buffer.from(pem) });
  const certificates = inline(writeCertificates(certificatesOf(secret)));
  const key = feed.get()?.key;
  const crls = crlsOf(secret);
  const validationContext = secret.domains
    ? spiffeValidation(bundlesOf(secret, federated))
    : { trustedCa: certificates, crl: crls ? inline(crls) : undefined, customValidatorConfig: undefined };
  const message: Secret =
    part === 'roots'
      ? { name, validationContext }
      : { name, tlsCertificate: { certificateChain: certificates, privateKey: key && inline(writePrivateKey(key)) } };
  return { typeUrl: SECRET_TYPE, value: Buffer.from(Secret.encode(message).finish()) };
}
