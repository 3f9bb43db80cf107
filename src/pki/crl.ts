import { verify } from 'node:crypto';
import type { KeyCertBundle } from './bundle.js';
import type { Certificate } from './certificate.js';
import { type CrlProfile, profileOf } from './crl-profile.js';
import * as der from './der.js';
import { PkiError } from './error.js';
import { keyIdOf } from './leaf.js';
import { readPem, writePem } from './pem.js';
import { parseSerial } from './serial.js';
import { signatureScheme } from './signer.js';

// Certificate revocation lists (RFC 5280, 5). The ASN.1 libraries refuse CRLs of more than a few thousand entries,
// so these are sliced and spliced like leaves.

const { DerReader, encode, hex, SEQUENCE } = der;

export interface CrlEntry {
  /** In hex. */
  readonly serial: string;
  readonly at: number;
}

export interface Crl extends CrlProfile {
  /** Encoded afresh, ending in LF. */
  readonly pem: string;
  readonly der: Buffer;
  /** The DER Name. */
  readonly issuer: Buffer;
  readonly issuerName: string;
  readonly thisUpdate: number;
  readonly nextUpdate?: number;
  /** Each is read as it is reached, so that a caller can read a long CRL in slices. */
  entries(): Iterable<CrlEntry>;
  isIssuedBy(ca: Certificate): boolean;
}

/** By the content of the signature algorithm's OID: RSA PKCS#1 v1.5, then ECDSA. */
const HASHES: Record<string, string> = {
  '2a864886f70d01010b': 'sha256',
  '2a864886f70d01010c': 'sha384',
  '2a864886f70d01010d': 'sha512',
  '2a8648ce3d040302': 'sha256',
  '2a8648ce3d040303': 'sha384',
  '2a8648ce3d040304': 'sha512',
};

/** Every CRL in PEM text. There must be at least one. */
export function readCrls(text: string): [Crl, ...Crl[]] {
  const [first, ...others] = readPem(text, ['X509 CRL']).map((block) => parseCrl(block.der));
  if (first) return [first, ...others];
  throw new PkiError('it holds no PEM CRL; convert one in DER with `openssl crl -inform DER -in FILE`');
}

function parseCrl(bytes: Buffer): Crl {
  const outer = DerReader.sequence(bytes);
  const signed = outer.next(SEQUENCE);
  const hash = HASHES[outer.enter(SEQUENCE).next(der.OID).content.toString('hex')];
  const signature = outer.bits();
  outer.end();
  if (!hash) throw new PkiError('a CRL must be signed by ECDSA or RSA PKCS#1 v1.5, with SHA-2');

  const fields = new DerReader(signed.content);
  const version = (fields.optional(der.INTEGER)?.content[0] ?? 0) + 1;
  fields.next(SEQUENCE); // signature algorithm
  const issuer = fields.next(SEQUENCE).bytes;
  const thisUpdate = readTime(fields);
  if (thisUpdate === undefined) throw new PkiError('a CRL has no date');
  const nextUpdate = readTime(fields);
  const entries = fields.optional(SEQUENCE)?.content ?? Buffer.alloc(0);
  const extensions = fields.optional(der.tagged(0))?.content;

  // They are asked for every second, and are slow on a long CRL.
  const verdicts = new Map<string, boolean>();
  return {
    ...profileOf({ version, nextUpdate, extensions }),
    pem: writePem('X509 CRL', bytes),
    der: bytes,
    issuer,
    issuerName: describeName(issuer),
    thisUpdate,
    nextUpdate,
    *entries() {
      const reader = new DerReader(entries);
      for (let entry = reader.optional(SEQUENCE); entry; entry = reader.optional(SEQUENCE)) yield readEntry(entry);
      reader.end();
    },
    isIssuedBy({ caId, subject, publicKey }) {
      if (!subject.equals(issuer) || publicKey.asymmetricKeyType === 'ed25519') return false;
      const verdict = verdicts.get(caId) ?? verify(hash, signed.bytes, publicKey, signature);
      verdicts.set(caId, verdict);
      return verdict;
    },
  };
}

function readEntry({ content }: der.Element): CrlEntry {
  const fields = new DerReader(content);
  return { serial: parseSerial(fields.next(der.INTEGER).content.toString('hex')), at: readTime(fields) ?? 0 };
}

/** The values of a Name's attributes, for a message. */
function describeName(name: Buffer): string {
  const attributes = DerReader.sequence(name)
    .rest()
    .map(({ content }) => new DerReader(content).enter(SEQUENCE).rest());
  return attributes.map(([, value]) => value?.content.toString().replace(/\p{Cc}/gu, '')).join(', ');
}

function readTime(fields: der.DerReader): number | undefined {
  const element = fields.optional(der.UTC_TIME) ?? fields.optional(der.GENERALIZED_TIME);
  if (!element) return undefined;
  const text = element.content.toString('latin1');
  const full = element.tag === der.UTC_TIME ? `${text < '50' ? '20' : '19'}${text}` : text;
  const [, ...parts] = /^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)Z$/.exec(full) ?? [];
  const time = Date.parse(`${parts.slice(0, 3).join('-')}T${parts.slice(3).join(':')}Z`);
  if (Number.isNaN(time)) throw new PkiError('a date in a CRL cannot be read');
  return time;
}

export interface CrlFields {
  /** Must rise from one CRL to the next. */
  readonly number: number;
  readonly thisUpdate: number;
  readonly nextUpdate: number;
  readonly revoked: Iterable<CrlEntry> | AsyncIterable<CrlEntry>;
}

/** A version 2 CRL, as PEM. */
export async function createCrl({ signer, certificate }: KeyCertBundle, fields: CrlFields): Promise<string> {
  const { number, thisUpdate, nextUpdate, revoked } = fields;
  const algorithm = signatureScheme(signer.publicKey).identifier;
  const extension = (oid: string, value: Buffer): Buffer =>
    encode(SEQUENCE, encode(der.OID, hex(oid)), encode(der.OCTET_STRING, value));
  const entries: Buffer[] = [];
  for await (const { serial, at } of revoked)
    entries.push(encode(SEQUENCE, der.encodeUnsigned(hex(serial)), der.encodeTime(at)));
  const extensions = encode(
    SEQUENCE,
    extension('551d23', encode(SEQUENCE, encode(0x80, keyIdOf(certificate)))),
    extension('551d14', der.encodeUnsigned(hex(number.toString(16).padStart(16, '0')))),
  );
  const signed = encode(
    SEQUENCE,
    hex('020101'),
    algorithm,
    certificate.subject,
    der.encodeTime(thisUpdate),
    der.encodeTime(nextUpdate),
    // With no entries the sequence must be absent, not empty.
    ...(entries.length > 0 ? [encode(SEQUENCE, Buffer.concat(entries))] : []),
    encode(der.tagged(0), extensions),
  );
  return writePem(
    'X509 CRL',
    encode(SEQUENCE, signed, algorithm, encode(der.BIT_STRING, der.ZERO, await signer.sign(signed))),
  );
}
