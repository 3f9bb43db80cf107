import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject, sign } from 'node:crypto';
import { createBundle } from '../../src/pki/bundle.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { BIT_STRING, encode, hex, SEQUENCE, tagged, ZERO } from '../../src/pki/der.js';
import { writePem } from '../../src/pki/pem.js';
import { localSigner, spkiOf, writePrivateKey } from '../../src/pki/signer.js';
import { scratch } from './directory.js';
import { openssl, type TestCa } from './openssl.js';

/** Property tests make the same choices on every run. */
export const SEED = 5280;

export const LEAF_KEY_TYPES = ['P-256', 'P-384', 'RSA-2048', 'RSA-3072', 'Ed25519'];

const keys = new Map<string, KeyObject>();

/** One key of each type for each test file, since RSA keys are slow to make. */
export function keyOf(type: string) {
  const key = keys.get(type) ?? generate(type).privateKey;
  keys.set(type, key);
  return key;
}

function generate(type: string) {
  if (type === 'Ed25519') return generateKeyPairSync('ed25519');
  if (type.startsWith('RSA-')) return generateKeyPairSync('rsa', { modulusLength: Number(type.slice(4)) });
  return generateKeyPairSync('ec', { namedCurve: type });
}

export function opensslCsr(key: KeyObject, ...args: string[]) {
  const cwd = scratch({ key: writePrivateKey(key) });
  return openssl(['req', '-new', '-key', 'key', '-subj', '/CN=ignored', ...args], { cwd });
}

/** A P-256 request with some of its parts replaced, for what no tool will make. It is signed after the change. */
export function craftCsr(parts: Partial<Record<'version' | 'spki' | 'tail' | 'algorithm' | 'signature', Buffer>>) {
  const key = keyOf('P-256');
  const { version = hex('020100'), spki = spkiOf(createPublicKey(key)), tail = encode(tagged(0)) } = parts;
  const info = encode(SEQUENCE, version, encode(SEQUENCE), spki, tail);
  const { algorithm = hex('300a06082a8648ce3d040302'), signature = sign('sha256', info, key) } = parts;
  return writePem('CERTIFICATE REQUEST', encode(SEQUENCE, info, algorithm, encode(BIT_STRING, ZERO, signature)));
}

export const certificateOf = (pem: string) => readCertificates(pem)[0];

export const derOf = (pem: string) => Buffer.from(pem.replace(/-----.*-----/g, ''), 'base64');

export function bundleOf({ key, cert, chain, root }: TestCa) {
  return createBundle({
    signer: localSigner(createPrivateKey(key)),
    certificate: certificateOf(cert),
    chain: chain ? readCertificates(chain) : [],
    roots: readCertificates(root),
    trustDomain: 'cluster.local',
    now: Date.now(),
  });
}
