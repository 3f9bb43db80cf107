import { auditedCertificate } from '../audit/certificate.js';
import type { AuditSink } from '../audit/sink.js';
import type { Authority } from '../ca/authority.js';
import { readCertificates } from '../pki/certificate.js';
import { createCsr } from '../pki/create-csr.js';
import { readCsr } from '../pki/csr.js';
import { newLineage } from '../pki/serial.js';
import { generateKey, localSigner, writePrivateKey } from '../pki/signer.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import type { Clock } from '../runtime/time.js';
import { DAY, SECOND } from '../runtime/time.js';

/** What a TLS listener presents, as PEM. */
export interface ServingCertificate {
  readonly key: string;
  readonly cert: string;
  readonly notAfter: number;
}

/** Gives the certificate to serve now: the same object until it is replaced. It is called about once a second. */
export type ServingSource = () => Promise<ServingCertificate>;

/** `source`, with an audit line for each certificate that it brings into use. */
export function auditedSource(source: ServingSource, audit: AuditSink): ServingSource {
  let last: ServingCertificate | undefined;
  return async () => {
    const certificate = await source();
    if (certificate === last) return certificate;
    last = certificate;
    const [leaf] = readCertificates(certificate.cert);
    await audit.record({
      audit: 'serving-certificate',
      id: leaf.uris[0],
      hosts: leaf.hosts,
      ...auditedCertificate(leaf),
    });
    return certificate;
  };
}

const RETRY_PAUSE = 5 * SECOND;

/** The CA's own certificate, issued anew at half life and whenever the signer or the roots change. */
export function selfIssued(
  authority: Authority,
  { id, names }: { id: SpiffeId; names: readonly string[] },
  clock: Clock,
): ServingSource {
  let held: { certificate: ServingCertificate; basis: string; issuedAt: number } | undefined;
  let failure: { error: unknown; basis: string; retryAt: number } | undefined;

  return async () => {
    const { trust, issuer } = authority.view();
    const basis = `${trust.epoch} ${issuer?.path.map(({ fingerprint }) => fingerprint)}`;
    const now = clock();
    // A clock that has jumped back leaves us with a certificate that is not valid yet.
    if (held?.basis === basis && now >= held.issuedAt && now < (held.issuedAt + held.certificate.notAfter) / 2) {
      return held.certificate;
    }
    if (failure?.basis === basis && now < failure.retryAt) throw failure.error;
    const key = await generateKey('P-256');
    const csr = readCsr(await createCsr(localSigner(key), { uris: [id], hosts: names }));
    const grant = await authority
      .issueServing({ id, hosts: names, csr, lineage: newLineage(), ttl: DAY })
      .catch((error: unknown) => {
        // An upstream that refuses is not asked again at every tick.
        const left = Math.abs((held?.certificate.notAfter ?? now) - now);
        failure = { error, basis, retryAt: clock() + Math.min(RETRY_PAUSE, left / 4) };
        throw error;
      });
    // With the cross-signed certificates, a client that knows only an earlier root can still reach us and learn the present one.
    const crossSigned = grant.trust.crossCertificates.filter(({ notAfter }) => notAfter > now).map(({ pem }) => pem);
    const certificate = {
      key: writePrivateKey(key),
      cert: [...grant.chain, ...crossSigned].join(''),
      notAfter: grant.notAfter,
    };
    held = { certificate, basis, issuedAt: grant.issuedAt };
    return certificate;
  };
}
