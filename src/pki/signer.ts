import { createPrivateKey, createPublicKey, generateKeyPair, type KeyObject, sign, verify } from 'node:crypto';
import { promisify } from 'node:util';
import { DerReader, encode, encodeUnsigned, hex, SEQUENCE } from './der.js';
import { PkiError } from './error.js';

/** The kinds of key that Castellan creates. */
export const KEY_TYPES = ['P-256', 'P-384', 'RSA-2048', 'RSA-3072', 'RSA-4096'] as const;
export type KeyType = (typeof KEY_TYPES)[number];

/** A private key, wherever it is kept. */
export interface Signer {
  readonly publicKey: KeyObject;
  /** Present only when the key is in this process's memory. */
  readonly privateKey?: KeyObject;
  /**
   * Hashes `data` as {@link signatureScheme} says, and signs it. The result is in X.509's form: DER for ECDSA,
   * PKCS#1 v1.5 for RSA.
   */
  sign(data: Buffer): Promise<Buffer>;
}

export interface SignatureScheme {
  readonly hash: 'sha256' | 'sha384';
  /** The DER AlgorithmIdentifier. */
  readonly identifier: Buffer;
}

const CURVES: Record<string, string> = { prime256v1: 'P-256', secp384r1: 'P-384', secp521r1: 'P-521' };

/** Names any key the way settings and messages do: `P-256`, `RSA-2048`, `Ed25519`. */
export function describeKey(key: KeyObject): string {
  const { modulusLength, namedCurve = 'an unnamed curve' } = key.asymmetricKeyDetails ?? {};
  if (key.asymmetricKeyType === 'rsa') return `RSA-${modulusLength}`;
  if (key.asymmetricKeyType === 'ec') return CURVES[namedCurve] ?? namedCurve;
  return key.asymmetricKeyType === 'ed25519' ? 'Ed25519' : String(key.asymmetricKeyType);
}

/** The signature algorithm follows from the signing key alone, never from the CSR or the parent certificate. */
export function signatureScheme(key: KeyObject): SignatureScheme {
  const type = describeKey(key);
  if (type === 'P-256') return { hash: 'sha256', identifier: hex('300a06082a8648ce3d040302') };
  if (type === 'P-384') return { hash: 'sha384', identifier: hex('300a06082a8648ce3d040303') };
  const bits = key.asymmetricKeyType === 'rsa' ? (key.asymmetricKeyDetails?.modulusLength ?? 0) : 0;
  if (bits >= 2048 && bits <= 8192) return { hash: 'sha256', identifier: hex('300d06092a864886f70d01010b0500') };
  throw new PkiError(`the key is ${type}; use P-256, P-384, or RSA of 2048 to 8192 bits`);
}

const generate = promisify(generateKeyPair);
const signOnThreadPool = promisify(sign);

export async function generateKey(type: KeyType): Promise<KeyObject> {
  const pair = type.startsWith('RSA-')
    ? await generate('rsa', { modulusLength: Number(type.slice('RSA-'.length)) })
    : await generate('ec', { namedCurve: type });
  return pair.privateKey;
}

export function localSigner(privateKey: KeyObject): Signer {
  const publicKey = createPublicKey(privateKey);
  const { hash } = signatureScheme(publicKey);
  // P-256 signs in less time than a trip to the thread pool takes. The others would stall the event loop.
  const inline = describeKey(publicKey) === 'P-256';
  return {
    publicKey,
    privateKey,
    sign: async (data) => (inline ? sign(hash, data, privateKey) : signOnThreadPool(hash, data, privateKey)),
  };
}

/** Wraps a signer outside this process, so that no signature of its is used unchecked. */
export function verifying(signer: Signer): Signer {
  const { publicKey } = signer;
  const { hash } = signatureScheme(publicKey);
  return {
    publicKey,
    async sign(data) {
      const signature = await signer.sign(data);
      if (!verify(hash, data, publicKey, signature)) {
        throw new PkiError('the key store returned a signature that its own public key does not verify');
      }
      return signature;
    },
  };
}

/** Reads PKCS#1, SEC1 or PKCS#8 PEM. It never prompts. */
export function readPrivateKey(text: string, passphrase?: string): KeyObject {
  const [begin, ...others] = text.matchAll(/-----BEGIN ([A-Z ]{0,20}PRIVATE KEY)-----/g);
  if (!begin) throw new PkiError('it holds no PEM private key; save the key as PEM, in plain text');
  if (others.length > 0) throw new PkiError(`it holds ${others.length + 1} private keys; keep only the one in use`);
  const [line, label] = begin;
  if (label === 'OPENSSH PRIVATE KEY') {
    throw new PkiError("the key is in OpenSSH's format; convert a copy with `ssh-keygen -p -m PKCS8 -f`");
  }
  const [block = ''] = text.slice(begin.index + line.length).split('-----END');
  const [headers = '', cipher] = /Proc-Type: 4,ENCRYPTED\s+DEK-Info: (\S+)/.exec(block) ?? [];
  const encrypted = cipher !== undefined || label === 'ENCRYPTED PRIVATE KEY';
  if (encrypted && passphrase === undefined) throw new PkiError('the key is encrypted; set its passphrase');
  // OpenSSL is particular about lines, but pasted keys come indented, spaced out or run together.
  const lines = [
    ...(block
      .replace(headers, '')
      .replace(/\s/g, '')
      .match(/.{1,64}/g) ?? []),
  ];
  if (cipher) lines.unshift('Proc-Type: 4,ENCRYPTED', `DEK-Info: ${cipher}`, '');
  try {
    return createPrivateKey({ key: [line, ...lines, `-----END ${label}-----`].join('\n'), passphrase });
  } catch (error) {
    if (encrypted && (error as NodeJS.ErrnoException).code === 'ERR_OSSL_EVP_UNSUPPORTED') {
      throw new PkiError(
        'the key is encrypted with a cipher that is too old, such as DES, RC2 or RC4; encrypt it again with `openssl pkey -provider legacy -provider default -aes256`',
      );
    }
    throw new PkiError(encrypted ? 'the passphrase does not open the key' : 'the private key is damaged or cut short');
  }
}

export function writePrivateKey(key: KeyObject): string {
  return key.export({ type: 'pkcs8', format: 'pem' }).toString();
}

/** The DER SubjectPublicKeyInfo. */
export function spkiOf(publicKey: KeyObject): Buffer {
  return publicKey.export({ type: 'spki', format: 'der' });
}

/** An ECDSA signature from the fixed-width r‖s of PKCS#11 and WebCrypto to X.509's DER. */
export function ecdsaToDer(raw: Uint8Array): Buffer {
  const half = raw.length / 2;
  return encode(SEQUENCE, encodeUnsigned(raw.subarray(0, half)), encodeUnsigned(raw.subarray(half)));
}

/** The way back, with r and s each padded to `width` octets. */
export function ecdsaToRaw(der: Buffer, width: number): Buffer {
  const reader = DerReader.sequence(der);
  return Buffer.concat([reader.unsigned(), reader.unsigned()].flatMap((n) => [Buffer.alloc(width - n.length), n]));
}
