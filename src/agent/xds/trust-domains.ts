import {
  type CertificateValidationContext,
  SPIFFECertValidatorConfig,
} from '../../generated/envoy/service/secret/v3/sds.js';
import { writeCertificates } from '../../pki/certificate.js';
import { parseFederatedRootsName } from '../../protocol/secret-names.js';
import type { FederatedRoots } from '../identity/federated.js';
import { certificatesOf, crlsOf, type SdsSecret } from './secrets.js';

const VALIDATOR_TYPE = 'type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.SPIFFECertValidatorConfig';

/** A secret by its name. One that lists trust domains is `ROOTCA` with those domains' roots beside it. */
export function secretNamed(secrets: readonly SdsSecret[], wanted: string): SdsSecret | undefined {
  const domains = parseFederatedRootsName(wanted);
  const secret = secrets.find(({ name }) => name === (domains ? 'ROOTCA' : wanted));
  return secret && domains ? { ...secret, name: wanted, domains } : secret;
}

/** PEM for each trust domain that the secret lists. One whose roots we do not have is left out, and so not trusted. */
export function bundlesOf(secret: SdsSecret, federated: FederatedRoots | undefined): [domain: string, pem: string][] {
  if (!secret.domains) return [];
  const ours = writeCertificates(certificatesOf(secret)) + crlsOf(secret);
  const foreign = [...(federated ?? [])].filter(
    ([domain, roots]) => secret.domains?.federated.includes(domain) && roots.length > 0,
  );
  return [
    ...secret.domains.own.map((domain): [string, string] => [domain, ours]),
    ...foreign.map(([domain, roots]): [string, string] => [domain, writeCertificates(roots)]),
  ];
}

/** Envoy's SPIFFE validator checks a peer against the roots of its own trust domain alone. */
export function spiffeValidation(bundles: readonly [string, string][]): CertificateValidationContext {
  const trustDomains = bundles.map(([name, pem]) => ({ name, trustBundle: { inlineBytes: Buffer.from(pem) } }));
  const value = Buffer.from(SPIFFECertValidatorConfig.encode({ trustDomains }).finish());
  const typedConfig = { typeUrl: VALIDATOR_TYPE, value };
  const customValidatorConfig = { name: 'envoy.tls.cert_validator.spiffe', typedConfig };
  return { customValidatorConfig, trustedCa: undefined, crl: undefined };
}
