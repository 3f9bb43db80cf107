import { createHash } from 'node:crypto';
import { isIP } from 'node:net';
import type { KeyCertBundle } from './bundle.js';
import type { Certificate } from './certificate.js';
import type { VerifiedCsr } from './csr.js';
import * as der from './der.js';
import type { Names } from './name-constraints.js';
import { DNS_NAME, IP_ADDRESS, ipToBytes, URI } from './names.js';
import { signatureScheme } from './signer.js';
import type { SpiffeId } from './spiffe-id.js';
import { subjectOf } from './subject.js';

const { encode, hex, OCTET_STRING, SEQUENCE } = der;

/** What differs from one leaf to the next. */
export interface LeafFields {
  /** In hex. */
  readonly serial: string;
  readonly id: SpiffeId;
  /** DNS names and IP addresses to carry beside the ID. */
  readonly hosts: readonly string[];
  readonly commonName?: string;
  readonly csr: VerifiedCsr;
  readonly notBefore: number;
  readonly notAfter: number;
}

function extension(oid: string, critical: boolean, value: Buffer): Buffer {
  return encode(SEQUENCE, encode(der.OID, hex(oid)), hex(critical ? '0101ff' : ''), encode(OCTET_STRING, value));
}

const VERSION_3 = hex('a003020102');
const EMPTY_SUBJECT = encode(SEQUENCE);
const NOT_A_CA = extension('551d13', true, encode(SEQUENCE));
const SERVER_AND_CLIENT_AUTH = extension('551d25', false, hex('301406082b0601050507030106082b06010505070302'));
const SIGNATURE_ONLY = extension('551d0f', true, hex('03020780'));
// RFC 8813 forbids keyEncipherment on an EC key, and RFC 8410 on Ed25519.
const SIGNATURE_AND_ENCIPHERMENT = extension('551d0f', true, hex('030205a0'));

/** The value of a cRLDistributionPoints extension (RFC 5280, 4.2.1.13) that names the CRL of `ca`, beneath `base`. */
export function distributionPoints(base: string, ca: Certificate): Buffer {
  const fullName = encode(der.tagged(0), encode(URI, Buffer.from(`${base}/${ca.caId}.crl`)));
  return encode(SEQUENCE, encode(SEQUENCE, encode(der.tagged(0), fullName)));
}

/** Makes X509-SVIDs, as DER, under one bundle. What its leaves share is encoded once. */
export function leafSigner(
  { signer, certificate }: KeyCertBundle,
  distributionPoint?: string,
): (fields: LeafFields) => Promise<Buffer> {
  const algorithm = signatureScheme(signer.publicKey).identifier;
  const authorityKeyId = extension('551d23', false, encode(SEQUENCE, encode(0x80, keyIdOf(certificate))));
  const crl = distributionPoint ? [extension('551d1f', false, distributionPoints(distributionPoint, certificate))] : [];

  return async ({ serial, id, hosts, commonName, csr, notBefore, notAfter }) => {
    const extensions = encode(
      SEQUENCE,
      csr.keyFamily === 'RSA' ? SIGNATURE_AND_ENCIPHERMENT : SIGNATURE_ONLY,
      SERVER_AND_CLIENT_AUTH,
      NOT_A_CA,
      extension('551d0e', false, encode(OCTET_STRING, hex(csr.keyHash.slice(0, 40)))),
      authorityKeyId,
      ...crl,
      alternativeNames({ uris: [id], hosts }, commonName === undefined),
    );
    const toBeSigned = encode(
      SEQUENCE,
      VERSION_3,
      der.encodeUnsigned(hex(serial)),
      algorithm,
      // Byte for byte: Go compares names as bytes, so a re-encoded one would not chain.
      certificate.subject,
      encode(SEQUENCE, der.encodeTime(notBefore), der.encodeTime(notAfter)),
      commonName === undefined ? EMPTY_SUBJECT : subjectOf(commonName),
      csr.spki,
      encode(der.tagged(3), extensions),
    );
    return encode(SEQUENCE, toBeSigned, algorithm, encode(der.BIT_STRING, der.ZERO, await signer.sign(toBeSigned)));
  };
}

/** The extension is critical if the subject is empty (RFC 5280, 4.2.1.6). */
export function alternativeNames({ uris, hosts }: Names, critical = true): Buffer {
  const names = [...uris.map((uri) => encode(URI, Buffer.from(uri))), ...hosts.map(hostName)];
  return extension('551d11', critical, encode(SEQUENCE, ...names));
}

function hostName(host: string): Buffer {
  return isIP(host) ? encode(IP_ADDRESS, ipToBytes(host)) : encode(DNS_NAME, Buffer.from(host));
}

/** A CA's subject key identifier or, where it has none, one derived from its key. */
export function keyIdOf({ keyId, spki }: Pick<Certificate, 'keyId' | 'spki'>): Buffer {
  return keyId ?? createHash('sha256').update(spki).digest().subarray(0, 20);
}
