import { hash as digest, type VerifyJsonWebKeyInput, type VerifyPublicKeyInput, verify } from 'node:crypto';
import { DerReader, SEQUENCE, tagged } from './der.js';
import { PkiError } from './error.js';
import { readPem } from './pem.js';

export const MAX_CSR_BYTES = 16 * 1024;

type KeyFamily = 'RSA' | 'ECDSA' | 'Ed25519';

/** A public key whose holder has proved possession. Only {@link readCsr} makes one. */
export interface VerifiedCsr {
  readonly __brand: 'VerifiedCsr';
  /** The DER SubjectPublicKeyInfo. */
  readonly spki: Buffer;
  /** SHA-256 of `spki`, in hex. */
  readonly keyHash: string;
  readonly keyFamily: KeyFamily;
  /** `P-256`, `P-384`, `Ed25519`, or `RSA-` and the size. */
  readonly keyType: string;
  /** The whole request, for an RA to vet and forward. Nothing else in it is trusted. */
  readonly der: Buffer;
}

interface SubjectKey {
  readonly family: KeyFamily;
  readonly type: string;
  /** PKCS#1 or JWK, because Node 20 imports those several times faster than SPKI. */
  readonly input: VerifyPublicKeyInput | VerifyJsonWebKeyInput;
}

// Both tables are keyed by the content of the DER AlgorithmIdentifier, so only exact encodings match.
const KEY_READERS: Record<string, (key: Buffer) => SubjectKey> = {
  '06092a864886f70d0101010500': rsaKey,
  '06072a8648ce3d020106082a8648ce3d030107': (point) => ecKey('P-256', 32, point),
  '06072a8648ce3d020106052b81040022': (point) => ecKey('P-384', 48, point),
  '06032b6570': ed25519Key,
};

const SIGNATURES: Record<string, readonly [KeyFamily, string | null]> = {
  '06092a864886f70d01010b0500': ['RSA', 'sha256'],
  '06092a864886f70d01010c0500': ['RSA', 'sha384'],
  '06092a864886f70d01010d0500': ['RSA', 'sha512'],
  // RFC 4055, 5: the NULL parameter may also be absent.
  '06092a864886f70d01010b': ['RSA', 'sha256'],
  '06092a864886f70d01010c': ['RSA', 'sha384'],
  '06092a864886f70d01010d': ['RSA', 'sha512'],
  '06082a8648ce3d040302': ['ECDSA', 'sha256'],
  '06082a8648ce3d040303': ['ECDSA', 'sha384'],
  '06082a8648ce3d040304': ['ECDSA', 'sha512'],
  '06032b6570': ['Ed25519', null],
};

/** Reads a PEM PKCS#10 request (RFC 2986) and checks its signature. Its subject and attributes are stepped over. */
export function readCsr(pem: string): VerifiedCsr {
  if (Buffer.byteLength(pem) > MAX_CSR_BYTES) throw new PkiError(`a CSR is at most ${MAX_CSR_BYTES} bytes`);
  const [block, another] = readPem(pem, ['CERTIFICATE REQUEST', 'NEW CERTIFICATE REQUEST']);
  if (!block || another) throw new PkiError('expected exactly one PEM block labelled CERTIFICATE REQUEST');

  const request = DerReader.sequence(block.der);
  const info = request.next(SEQUENCE);
  const [family, hash] = SIGNATURES[request.next(SEQUENCE).content.toString('hex')] ?? [];
  const signature = request.bits();
  request.end();

  const fields = new DerReader(info.content);
  if (fields.unsigned().toString('hex') !== '00') throw new PkiError('only PKCS#10 version 1 exists');
  fields.next(SEQUENCE); // subject
  const spki = fields.next(SEQUENCE);
  fields.optional(tagged(0)); // attributes
  fields.end();

  const key = readKey(new DerReader(spki.content));
  if (family !== key.family) {
    throw new PkiError('the signature must be ECDSA or RSA PKCS#1 v1.5 with SHA-2, or Ed25519, and must suit the key');
  }
  if (!verifies(hash, info.bytes, key, signature)) throw new PkiError("the signature was not made by the CSR's key");
  const keyHash = digest('sha256', spki.bytes);
  return { spki: spki.bytes, keyHash, keyFamily: key.family, keyType: key.type, der: block.der } as VerifiedCsr;
}

function readKey(spki: DerReader): SubjectKey {
  const read = KEY_READERS[spki.next(SEQUENCE).content.toString('hex')];
  if (!read) throw new PkiError('the key must be RSA, P-256, P-384 or Ed25519');
  const key = read(spki.bits());
  spki.end();
  return key;
}

function rsaKey(key: Buffer): SubjectKey {
  const fields = DerReader.sequence(key);
  const modulus = fields.unsigned();
  const exponent = fields.unsigned();
  fields.end();
  const bits = modulus.length * 8 - (Math.clz32(modulus.readUInt8(0)) - 24);
  if (bits < 2048 || bits > 8192) throw new PkiError(`the key is RSA-${bits}; it must have 2048 to 8192 bits`);
  // With an exponent of 1 anyone can sign. Above 31 bits, verifying is slow and Go refuses the key.
  const e = exponent.length <= 4 ? exponent.readUIntBE(0, exponent.length) : 0;
  if (e < 3 || e >= 2 ** 31 || e % 2 === 0) throw new PkiError('the RSA exponent must be odd, from 3 to 2^31');
  return { family: 'RSA', type: `RSA-${bits}`, input: { key, format: 'der', type: 'pkcs1' } };
}

function ecKey(crv: string, width: number, point: Buffer): SubjectKey {
  if (point[0] !== 4 || point.length !== 1 + 2 * width) throw new PkiError(`the ${crv} point must be uncompressed`);
  const [x, y] = [1, 1 + width].map((at) => point.toString('base64url', at, at + width));
  return { family: 'ECDSA', type: crv, input: { key: { kty: 'EC', crv, x, y }, format: 'jwk' } };
}

const ED25519_PRIME = 2n ** 255n - 19n;
const Y_OF_ORDER_8 = 0x05fc536d880238b13933c6d305acdfd5f098eff289f4c345b027b2c28f95e826n;
/** The y coordinates of the eight points of small order, which OpenSSL accepts as keys. */
const SMALL_ORDER = [0n, 1n, ED25519_PRIME - 1n, Y_OF_ORDER_8, ED25519_PRIME - Y_OF_ORDER_8];

function ed25519Key(key: Buffer): SubjectKey {
  // A key is y in little-endian order, with the sign of x in the top bit (RFC 8032, 5.1.2).
  const y = BigInt.asUintN(255, BigInt(`0x0${Buffer.from(key).reverse().toString('hex')}`)) % ED25519_PRIME;
  if (SMALL_ORDER.includes(y)) throw new PkiError('the Ed25519 key is one for which anyone can sign');
  const jwk = { kty: 'OKP', crv: 'Ed25519', x: key.toString('base64url') };
  return { family: 'Ed25519', type: 'Ed25519', input: { key: jwk, format: 'jwk' } };
}

function verifies(hash: string | null | undefined, data: Buffer, key: SubjectKey, signature: Buffer): boolean {
  try {
    return verify(hash, data, key.input, signature);
  } catch {
    throw new PkiError(`the ${key.type} public key is not valid`);
  }
}
