import { constants, createHash, createPublicKey, generateKeyPairSync, type KeyObject, sign } from 'node:crypto';
import {
  BIT_STRING,
  encode,
  encodeTime,
  encodeUnsigned,
  hex,
  INTEGER,
  OCTET_STRING,
  OID,
  SEQUENCE,
  SET,
  tagged,
  ZERO,
} from '../../src/pki/der.js';
import { writePem } from '../../src/pki/pem.js';
import { spkiOf } from '../../src/pki/signer.js';
import { DAY } from '../../src/runtime/time.js';

// Certificates put together field by field, for what no one tool will make.

export const sequence = (...parts: Buffer[]) => encode(SEQUENCE, ...parts);
export const integer = (n: number) => encodeUnsigned(hex(n.toString(16).padStart(8, '0')));
export const text = (tag: number, value: string, encoding: BufferEncoding = 'latin1') =>
  encode(tag, Buffer.from(value, encoding));
export const NULL = hex('0500');

export function oid(dotted: string) {
  const [first, second, ...rest] = dotted.split('.').map(Number);
  const base128 = (n: number, last = true): number[] => [
    ...(n > 127 ? base128(n >> 7, false) : []),
    (n & 127) | (last ? 0 : 128),
  ];
  return encode(OID, Buffer.from([40 * first + second, ...rest].flatMap((arc) => base128(arc))));
}

export const nameOf = (value: Buffer) => sequence(encode(SET, sequence(oid('2.5.4.3'), value)));

export interface Extension {
  value: Buffer;
  /** `true`, or the octets of the flag. */
  critical?: boolean | Buffer;
}

export interface Signature {
  identifier: Buffer;
  hash: string | null;
  saltLength?: number;
}

/** A CA. What is left out is as a careful tool would make it. */
export interface CaSpec {
  key: KeyObject;
  subject: Buffer;
  spki?: Buffer;
  version?: number;
  serial?: Buffer;
  notAfter?: number;
  /** How its own certificate is signed. */
  signature?: Signature;
  outerAlgorithm?: Buffer;
  uniqueId?: Buffer;
  /** By OID, over those of a plain CA. `undefined` takes one away, and `false` takes all. */
  extensions?: Record<string, Extension | undefined> | false;
}

export const caNamed = (name: string, more: Partial<CaSpec> = {}): CaSpec => ({
  key: generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey,
  subject: nameOf(text(12, name)),
  ...more,
});

export function usualSignature({ asymmetricKeyType: type }: KeyObject): Signature {
  if (type === 'rsa') return { identifier: sequence(oid('1.2.840.113549.1.1.11'), NULL), hash: 'sha256' };
  if (type === 'rsa-pss') return pss('sha256', 32);
  if (type === 'dsa') return { identifier: sequence(oid('2.16.840.1.101.3.4.3.2')), hash: 'sha256' };
  if (type === 'ec') return { identifier: sequence(oid('1.2.840.10045.4.3.2')), hash: 'sha256' };
  return { identifier: sequence(oid(type === 'ed25519' ? '1.3.101.112' : '1.3.101.113')), hash: null };
}

const HASH_ARCS = { sha256: 1, sha384: 2, sha512: 3, sha224: 4 };

export function pss(hash: string, saltLength: number, hashParameters = [NULL]): Signature {
  const digest = sequence(oid(`2.16.840.1.101.3.4.2.${HASH_ARCS[hash]}`), ...hashParameters);
  const fields = [digest, sequence(oid('1.2.840.113549.1.1.8'), digest), integer(saltLength)];
  const parameters = sequence(...fields.map((field, n) => encode(tagged(n), field)));
  return { identifier: sequence(oid('1.2.840.113549.1.1.10'), parameters), hash, saltLength };
}

const spkiFor = ({ key, spki }: CaSpec) => spki ?? spkiOf(createPublicKey(key));
const keyIdFor = (ca: CaSpec) => createHash('sha1').update(spkiFor(ca)).digest();

function extensionsOf(ca: CaSpec, issuer: CaSpec) {
  const all: Record<string, Extension | undefined> = {
    '2.5.29.19': { value: hex('30030101ff'), critical: true },
    '2.5.29.15': { value: hex('03020106'), critical: true },
    '2.5.29.14': { value: encode(OCTET_STRING, keyIdFor(ca)) },
    '2.5.29.35': { value: sequence(encode(0x80, keyIdFor(issuer))) },
  };
  for (const [id, change] of Object.entries(ca.extensions || {})) all[id] = change && { ...all[id], ...change };
  const encoded = Object.entries(all).flatMap(([id, extension]) => {
    if (!extension) return [];
    const flag = extension.critical === true ? hex('0101ff') : extension.critical || hex('');
    return [sequence(oid(id), flag, encode(OCTET_STRING, extension.value))];
  });
  return encode(tagged(3), sequence(...encoded));
}

/** The certificate of `ca`, as PEM. */
export function certify(ca: CaSpec, issuer: CaSpec = ca) {
  const { version = 3, serial = hex('1234'), notAfter = Date.now() + 100 * DAY, uniqueId = hex('') } = ca;
  const { identifier, hash, saltLength } = ca.signature ?? usualSignature(issuer.key);
  const toBeSigned = sequence(
    version === 1 ? hex('') : encode(tagged(0), integer(version - 1)),
    encode(INTEGER, serial),
    identifier,
    issuer.subject,
    sequence(encodeTime(Date.now() - 2 * DAY), encodeTime(notAfter)),
    ca.subject,
    spkiFor(ca),
    uniqueId,
    ca.extensions === false ? hex('') : extensionsOf(ca, issuer),
  );
  const padding = saltLength === undefined ? undefined : constants.RSA_PKCS1_PSS_PADDING;
  const signature = encode(BIT_STRING, ZERO, sign(hash, toBeSigned, { key: issuer.key, padding, saltLength }));
  return writePem('CERTIFICATE', sequence(toBeSigned, ca.outerAlgorithm ?? identifier, signature));
}
