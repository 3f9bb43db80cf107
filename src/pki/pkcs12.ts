import { createHash, createHmac, type KeyObject, randomBytes } from 'node:crypto';
import type { Certificate } from './certificate.js';
import { encode, encodeUnsigned, hex, OCTET_STRING, OID, SEQUENCE, SET, tagged } from './der.js';
import { PkiError } from './error.js';

// Writes PKCS#12 (RFC 7292). The key is under PBES2 with AES-256, certificates are in the clear, and the MAC is SHA-256.

const oid = (content: string): Buffer => encode(OID, hex(content));
const DATA = oid('2a864886f70d010701');
const SHROUDED_KEY_BAG = oid('2a864886f70d010c0a0102');
const CERT_BAG = oid('2a864886f70d010c0a0103');
const X509_CERTIFICATE = oid('2a864886f70d01091601');
const FRIENDLY_NAME = oid('2a864886f70d010914');
const LOCAL_KEY_ID = oid('2a864886f70d010915');
/** Oracle's. Java passes over a certificate that has neither this attribute nor a key. */
const TRUSTED_KEY_USAGE = oid('6086480186f966adca7b0101');
const ANY_USAGE = oid('551d2500');
const SHA256 = hex('300d06096086480165030402010500');
const BMP_STRING = 0x1e;
const VERSION_3 = hex('020103');

/** As OpenSSL has it, which also encrypts the key. */
const MAC_ITERATIONS = 2048;
const SHA256_BLOCK = 64;
const MAC_KEY_PURPOSE = 3;

/** Programs disagree on how to encode any other password, and Java refuses one. */
export function checkStorePassword(password: string): void {
  if (!/^[ -~]{1,256}$/.test(password)) throw new PkiError('a PKCS#12 password is 1 to 256 printable ASCII characters');
}

/** A key and its chain, the leaf first, under the name `alias`. */
export function keyStore(key: KeyObject, chain: readonly Certificate[], alias: string, password: string): Buffer {
  const pair = [friendlyName(alias), attribute(LOCAL_KEY_ID, encode(OCTET_STRING, Buffer.from(alias)))];
  const shrouded = key.export({ type: 'pkcs8', format: 'der', cipher: 'aes-256-cbc', passphrase: password });
  const certificates = chain.map((certificate, index) => certificateBag(certificate, index === 0 ? pair : []));
  return pfx([...certificates, bag(SHROUDED_KEY_BAG, shrouded, pair)], password);
}

/** Roots, each named by its fingerprint. */
export function trustStore(roots: readonly Certificate[], password: string): Buffer {
  const trusted = attribute(TRUSTED_KEY_USAGE, ANY_USAGE);
  const bags = roots.map((root) => certificateBag(root, [friendlyName(root.fingerprint), trusted]));
  return pfx(bags, password);
}

const bmp = (text: string): Buffer => Buffer.from(text, 'utf16le').swap16();
const attribute = (type: Buffer, value: Buffer): Buffer => encode(SEQUENCE, type, encode(SET, value));
const friendlyName = (name: string): Buffer => attribute(FRIENDLY_NAME, encode(BMP_STRING, bmp(name)));
const typedOctets = (type: Buffer, content: Buffer): Buffer =>
  encode(SEQUENCE, type, encode(tagged(0), encode(OCTET_STRING, content)));

function bag(type: Buffer, value: Buffer, attributes: readonly Buffer[]): Buffer {
  const set = attributes.length > 0 ? [encode(SET, ...attributes.toSorted(Buffer.compare))] : [];
  return encode(SEQUENCE, type, encode(tagged(0), value), ...set);
}

function certificateBag({ der }: Certificate, attributes: readonly Buffer[]): Buffer {
  return bag(CERT_BAG, typedOctets(X509_CERTIFICATE, der), attributes);
}

function pfx(bags: readonly Buffer[], password: string): Buffer {
  checkStorePassword(password);
  const authenticatedSafe = encode(SEQUENCE, typedOctets(DATA, encode(SEQUENCE, ...bags)));
  const salt = randomBytes(16);
  const mac = createHmac('sha256', macKey(password, salt)).update(authenticatedSafe).digest();
  const macData = encode(
    SEQUENCE,
    encode(SEQUENCE, SHA256, encode(OCTET_STRING, mac)),
    encode(OCTET_STRING, salt),
    encodeUnsigned(Buffer.of(MAC_ITERATIONS >> 8, MAC_ITERATIONS & 0xff)),
  );
  return encode(SEQUENCE, VERSION_3, typedOctets(DATA, authenticatedSafe), macData);
}

/** RFC 7292, B.2, for a key that is as long as one digest. */
function macKey(password: string, salt: Buffer): Buffer {
  const inBlocks = (bytes: Buffer): Buffer =>
    Buffer.alloc(SHA256_BLOCK * Math.ceil(bytes.length / SHA256_BLOCK), bytes);
  let key: Buffer = Buffer.concat([Buffer.of(MAC_KEY_PURPOSE), salt, bmp(`${password}\0`)].map(inBlocks));
  for (let round = 0; round < MAC_ITERATIONS; round++) key = createHash('sha256').update(key).digest();
  return key;
}
