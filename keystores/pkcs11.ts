import { createHash, type KeyObject } from 'node:crypto';
import { hex } from '../src/pki/der.js';
import { ecdsaToDer, type KeyType, signatureScheme } from '../src/pki/signer.js';
import { type Claims, createOnce } from './create-once.js';
import type { KeyStore, Warn } from './keystore.js';
import { findKeys, generateKeyPair, idOf, type KeyName, labelOf, publicKeyOf } from './pkcs11-objects.js';
import { connectToken, type Session, type TokenOptions } from './pkcs11-session.js';

export interface Pkcs11Options extends TokenOptions {
  readonly claims: Claims;
  readonly warn: Warn;
}

const CKM_RSA_PKCS = 0x1;
const CKM_ECDSA = 0x1041;
/** CKM_RSA_PKCS only pads, so the hash is named here (RFC 8017, section 9.2). */
const SHA256_DIGEST_INFO = hex('3031300d060960864801650304020105000420');
const LONGEST_SIGNATURE = 1024;
/** An HSM can take this long over an RSA key. */
const GENERATE_TIMEOUT = 120_000;

class NoSuchKey extends Error {}

function parseReference(reference: string): KeyName {
  const [, label = reference, id] = /^(.*)#((?:[0-9a-f]{2})+)$/is.exec(reference) ?? [];
  return { label, id: id ? hex(id) : undefined };
}

const referenceOf = (label: string, id: Buffer): string => (id.length > 0 ? `${label}#${id.toString('hex')}` : label);

/** Keys on a PKCS#11 token. A reference is `LABEL#ID`, with the ID in hex; a label that only one key has will do. */
export function pkcs11KeyStore({ claims, warn, ...options }: Pkcs11Options): KeyStore {
  const token = connectToken(options);

  /** Looked up for each use, since a handle does not outlast its session. */
  async function privateKey(session: Session, reference: string): Promise<Buffer> {
    const [handle, another] = await findKeys(session, 'private', parseReference(reference));
    if (!handle) throw new NoSuchKey(`PKCS#11 token "${options.token}" has no private key ${reference}`);
    if (another) throw new Error(`several keys on token "${options.token}" are called ${reference}; give LABEL#ID`);
    return handle;
  }

  /** A key that is missing may only be newer than our login. */
  function withKey<T>(reference: string, task: (session: Session, key: Buffer) => Promise<T>): Promise<T> {
    const run = async (session: Session): Promise<T> => task(session, await privateKey(session, reference));
    return token.use(run).catch((error: unknown) => {
      if (error instanceof NoSuchKey) return token.useAfresh(run);
      throw error;
    });
  }

  const publicKeyNamed = (reference: string): Promise<KeyObject> =>
    withKey(reference, (session, key) => publicKeyOf(session, key, parseReference(reference).label));

  const find = (label: string): Promise<string[]> =>
    token.useAfresh(async (session) => {
      const found: string[] = [];
      for (const handle of await findKeys(session, 'private', { label }))
        found.push(referenceOf(label, await idOf(session, handle)));
      return found;
    });

  async function make(label: string, keyType: KeyType): Promise<string> {
    const once = { attempts: 1, timeout: GENERATE_TIMEOUT };
    return referenceOf(label, await token.use((session) => generateKeyPair(session, label, keyType), once));
  }

  const exists = (reference: string): Promise<boolean> =>
    token.useAfresh(async (session) => (await findKeys(session, 'private', parseReference(reference))).length > 0);

  async function isSpare(reference: string, winner: string): Promise<boolean> {
    const inUse = await publicKeyNamed(winner);
    try {
      return !inUse.equals(await publicKeyNamed(reference));
    } catch (error) {
      // Another replica may have destroyed it.
      if (await exists(reference)) throw error;
      return false;
    }
  }

  const destroy = (reference: string): Promise<void> =>
    token.useAfresh(async (session) => {
      for (const kind of ['private', 'public'] as const) {
        const [handle, another] = await findKeys(session, kind, parseReference(reference));
        if (another) throw new Error(`several keys are called ${reference}, so none is destroyed`);
        if (handle) await session('C_DestroyObject', handle);
      }
    });

  return {
    type: 'pkcs11',
    create: (name, keyType) =>
      createOnce(
        name,
        { find: () => find(name), make: () => make(name, keyType), exists, destroy, isSpare },
        claims,
        warn,
      ),
    list: () =>
      token.useAfresh(async (session) => {
        const labels: string[] = [];
        for (const handle of await findKeys(session, 'private', {})) labels.push(await labelOf(session, handle));
        return labels;
      }),
    pin: (reference) =>
      withKey(reference, async (session, key) =>
        referenceOf(parseReference(reference).label, await idOf(session, key)),
      ),
    async open(reference) {
      const publicKey = await publicKeyNamed(reference);
      const { hash } = signatureScheme(publicKey);
      const rsa = publicKey.asymmetricKeyType === 'rsa';
      return {
        publicKey,
        async sign(data) {
          const digest = createHash(hash).update(data).digest();
          const input = rsa ? Buffer.concat([SHA256_DIGEST_INFO, digest]) : digest;
          const signature = await withKey(reference, async (session, key) => {
            await session('C_SignInit', { mechanism: rsa ? CKM_RSA_PKCS : CKM_ECDSA }, key);
            return session<Buffer>('C_Sign', input, Buffer.alloc(LONGEST_SIGNATURE));
          });
          return rsa ? signature : ecdsaToDer(signature);
        },
      };
    },
    destroy,
    check: () => token.use((session) => session('C_GetSessionInfo')).then(() => {}),
    close: async () => token.close(),
  };
}
