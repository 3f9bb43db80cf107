import { createHash, type KeyObject, X509Certificate } from 'node:crypto';
import { DerReader, OID } from './der.js';
import { PkiError } from './error.js';
import { type Extensions, readExtensions } from './extensions.js';
import { readFields } from './fields.js';
import { readPem, writePem } from './pem.js';
import { MAX_SERIAL_OCTETS, parseSerial } from './serial.js';

/** A parsed certificate. Parsing says nothing about trust: see path.ts for that. */
export interface Certificate extends Extensions {
  readonly der: Buffer;
  /** Encoded afresh from `der`, ending in LF. */
  readonly pem: string;
  /** SHA-256 of `der`, in hex. */
  readonly fingerprint: string;
  /** Names a CA by its subject and key, which is what peers match on. It survives renewal with the same key. */
  readonly caId: string;
  readonly version: number;
  readonly serial: string;
  /** The subject, for people to read. */
  readonly name: string;
  readonly issuerName: string;
  /** The DER Name. */
  readonly subject: Buffer;
  readonly issuer: Buffer;
  readonly notBefore: number;
  readonly notAfter: number;
  readonly spki: Buffer;
  readonly publicKey: KeyObject;
  /** The content of the signature algorithm's OID, in hex. */
  readonly signatureOid: string;
  isSignedBy(key: KeyObject): boolean;
}

export function parseCertificate(der: Buffer): Certificate {
  // OpenSSL vets the structure and checks signatures. The fields that Node does not expose are sliced out here.
  const pem = writePem('CERTIFICATE', der);
  const { x509, publicKey } = decode(pem);
  const { version, serial, algorithm, issuer, subject, spki, extensions } = readFields(der);
  if (serial.length > MAX_SERIAL_OCTETS) throw new PkiError('a serial number is too long');
  const signatureOid = DerReader.sequence(algorithm).next(OID).content.toString('hex');
  // Version 1 has no basic constraints, and peers take such a certificate for a CA only as a self-signed root.
  const isOldRoot = version === 1 && !extensions && subject.equals(issuer) && x509.verify(publicKey);

  const [notBefore, notAfter] = [Date.parse(x509.validFrom), Date.parse(x509.validTo)];
  if (Number.isNaN(notBefore + notAfter)) throw new PkiError("a certificate's validity cannot be read");
  return {
    ...readExtensions(extensions),
    ...(isOldRoot && { isCa: true }),
    version,
    der,
    pem,
    fingerprint: createHash('sha256').update(der).digest('hex'),
    caId: createHash('sha256').update(subject).update(spki).digest('hex'),
    serial: parseSerial(x509.serialNumber.replace('-', '')),
    name: oneLine(x509.subject),
    issuerName: oneLine(x509.issuer),
    subject,
    issuer,
    notBefore,
    notAfter,
    spki,
    publicKey,
    signatureOid,
    isSignedBy: (key) => x509.verify(key),
  };
}

/** It takes PEM because Node, given DER, first searches it for PEM, and would decode a certificate quoted inside. */
function decode(pem: string): { x509: X509Certificate; publicKey: KeyObject } {
  let x509: X509Certificate | undefined;
  try {
    x509 = new X509Certificate(pem);
    return { x509, publicKey: x509.publicKey };
  } catch {
    if (x509)
      throw new PkiError(`the key of "${oneLine(x509.subject)}" is damaged, or of a type that Node cannot read`);
    throw new PkiError(
      'a CERTIFICATE block does not hold a valid X.509 certificate; if Windows exported a chain, convert it with `openssl pkcs7 -print_certs`',
    );
  }
}

function oneLine(name: string | undefined): string {
  return name?.replaceAll('\n', ', ') ?? '(empty subject)';
}

/** Other wrappings of certificates, and the command that unwraps each. To pass over one could drop a root. */
const WRAPPINGS: Record<string, string> = {
  PKCS7: 'openssl pkcs7 -print_certs',
  CMS: 'openssl cms -cmsout -inform pem -outform der | openssl pkcs7 -inform der -print_certs',
  'TRUSTED CERTIFICATE': 'openssl x509',
};

/** Every certificate in PEM text, each once. There must be at least one. */
export function readCertificates(text: string): [Certificate, ...Certificate[]] {
  const blocks = readPem(text, ['CERTIFICATE', 'X509 CERTIFICATE', ...Object.keys(WRAPPINGS)]);
  for (const { label } of blocks) {
    if (label in WRAPPINGS) throw new PkiError(`it holds a ${label} block; convert that with \`${WRAPPINGS[label]}\``);
  }
  const [first, ...rest] = distinct(blocks.map(({ der }) => parseCertificate(der)));
  if (!first) throw new PkiError('it holds no PEM certificate; save it as PEM, in plain text');
  return [first, ...rest];
}

export function writeCertificates(certificates: readonly Certificate[]): string {
  return certificates.map(({ pem }) => pem).join('');
}

export function distinct(certificates: readonly Certificate[]): Certificate[] {
  return [...new Map(certificates.map((certificate) => [certificate.fingerprint, certificate])).values()];
}

export function isSelfSigned(certificate: Certificate): boolean {
  return certificate.subject.equals(certificate.issuer) && certificate.isSignedBy(certificate.publicKey);
}
