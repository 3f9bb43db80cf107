import type { KeyObject } from 'node:crypto';
import type { KeyCertBundle } from './bundle.js';
import { type Certificate, parseCertificate } from './certificate.js';
import { distributionPoints, keyIdOf } from './leaf.js';
import { type Signer, spkiOf } from './signer.js';
import { asWebCrypto, loadX509 } from './x509-library.js';

export interface CaOptions {
  readonly trustDomain: string;
  readonly now: number;
  readonly ttl: number;
  /** The URL beneath which a delegated issuer names its parent's CRL. */
  readonly distributionPoint?: string;
}

/** Who a CA certificate is for, or from. */
type Party = Pick<Certificate, 'subject' | 'spki' | 'keyId'>;

/** A peer whose clock is behind must accept a CA certificate that was made a moment ago. */
const BACKDATE = 10 * 60 * 1000;

/** A root has no path length, so that it can sign delegated issuers and its own successor. */
export async function createRoot(signer: Signer, options: CaOptions): Promise<Certificate> {
  const root = await newParty('Root', signer.publicKey, options.trustDomain);
  return certify(root, root, signer, options);
}

/** A CA beneath `parent` that may issue only leaves, and that does not outlive it. */
export async function createIssuingCa(parent: KeyCertBundle, key: KeyObject, options: CaOptions): Promise<Certificate> {
  const ttl = Math.min(options.ttl, parent.notAfter - options.now);
  const subject = await newParty('Issuer', key, options.trustDomain);
  const crl = options.distributionPoint ? distributionPoints(options.distributionPoint, parent.certificate) : undefined;
  return certify(subject, parent.certificate, parent.signer, { ...options, ttl }, 0, crl);
}

/** Whether `ca` is as {@link createIssuingCa} makes them. Only its issuer's signature makes that mean anything. */
export function isDelegatedIssuer({ name, spki, maxPathLength }: Certificate): boolean {
  return maxPathLength === 0 && name.endsWith(`, CN=${commonNameOf('Issuer', spki)}`);
}

/** `root`'s name and key, certified by `parent` for as long as both last. */
export function crossSign(
  parent: KeyCertBundle,
  root: Certificate,
  options: Omit<CaOptions, 'ttl'>,
): Promise<Certificate> {
  const ttl = Math.min(root.notAfter, parent.notAfter) - options.now;
  return certify(root, parent.certificate, parent.signer, { ...options, ttl });
}

const commonNameOf = (role: string, spki: Buffer): string =>
  `Castellan ${role} ${keyIdOf({ spki }).toString('hex', 0, 6)}`;

/** Each key gets a subject of its own: verifiers try every root that has the right name, and give up after a few. */
async function newParty(role: string, key: KeyObject, trustDomain: string): Promise<Party> {
  const { Name } = await loadX509();
  const spki = spkiOf(key);
  const name = new Name([{ O: [{ utf8String: trustDomain.slice(0, 64) }] }, { CN: [commonNameOf(role, spki)] }]);
  return { subject: Buffer.from(name.toArrayBuffer()), spki };
}

async function certify(
  subject: Party,
  issuer: Party,
  signer: Signer,
  { trustDomain, now, ttl }: CaOptions,
  maxPathLength?: number,
  crl?: Buffer,
): Promise<Certificate> {
  const x509 = await loadX509();
  const { crypto, ...signing } = asWebCrypto(signer);
  const certificate = await x509.X509CertificateGenerator.create(
    {
      ...signing,
      subject: new x509.Name(new Uint8Array(subject.subject)),
      issuer: new x509.Name(new Uint8Array(issuer.subject)),
      publicKey: new Uint8Array(subject.spki),
      notBefore: new Date(now - BACKDATE),
      notAfter: new Date(Math.floor((now + ttl) / 1000) * 1000),
      extensions: [
        new x509.BasicConstraintsExtension(true, maxPathLength, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
        new x509.SubjectKeyIdentifierExtension(keyIdOf(subject).toString('hex')),
        new x509.AuthorityKeyIdentifierExtension(keyIdOf(issuer).toString('hex')),
        new x509.SubjectAlternativeNameExtension([{ type: 'url', value: `spiffe://${trustDomain}` }]),
        ...(crl ? [new x509.Extension('2.5.29.31', false, new Uint8Array(crl))] : []),
      ],
    },
    crypto,
  );
  return parseCertificate(Buffer.from(certificate.rawData));
}
