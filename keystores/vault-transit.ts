import { createHash, createPublicKey } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { type KeyType, signatureScheme } from '../src/pki/signer.js';
import type { KeyStore, Warn } from './keystore.js';

/** What this store needs of a Vault client. */
export interface TransitClient {
  /** Gives undefined if there is nothing at `path`. */
  read(path: string): Promise<unknown>;
  write(path: string, body: object): Promise<unknown>;
  delete(path: string): Promise<void>;
  require(needs: Record<string, readonly ('read' | 'update' | 'delete')[]>): Promise<void>;
  close(): Promise<void>;
}

export interface VaultTransitOptions {
  readonly vault: TransitClient;
  readonly mount: string;
  readonly warn: Warn;
}

const VAULT_TYPES: Record<KeyType, string> = {
  'P-256': 'ecdsa-p256',
  'P-384': 'ecdsa-p384',
  'RSA-2048': 'rsa-2048',
  'RSA-3072': 'rsa-3072',
  'RSA-4096': 'rsa-4096',
};

const LOOKS_FOR_NEW_KEY = 20;
const PAUSE = 500;

const transitKey = z.object({ type: z.string(), latest_version: z.int(), keys: z.record(z.string(), z.unknown()) });
const keyList = z.object({ keys: z.array(z.string()) });
const keyVersion = z.object({ public_key: z.string() });
const signed = z.object({ signature: z.string() });

function parseReference(reference: string): { name: string; version?: number } {
  const [, name, version] = /^(\w[\w.-]*)(?::v([1-9]\d{0,8}))?$/.exec(reference) ?? [];
  if (!name) throw new Error(`${JSON.stringify(reference)} is not a transit key; give NAME or NAME:vVERSION`);
  return { name, version: version ? Number(version) : undefined };
}

/** Keys in Vault's transit engine. A reference is `NAME:vVERSION`, so rotating the key in Vault changes nothing here. */
export function vaultTransitKeyStore({ vault, mount, warn }: VaultTransitOptions): KeyStore {
  const read = async (name: string) => transitKey.optional().parse(await vault.read(`${mount}/keys/${name}`));

  async function locate(reference: string): Promise<{ name: string; version: number; pem: string }> {
    const { name, version: wanted } = parseReference(reference);
    const key = await read(name);
    if (!key) throw new Error(`Vault has no key ${name} under ${mount}; check the mount and the namespace`);
    if (!Object.values(VAULT_TYPES).includes(key.type)) {
      throw new Error(`transit key ${name} is ${key.type}; use one of ${Object.values(VAULT_TYPES).join(', ')}`);
    }
    const version = wanted ?? key.latest_version;
    const pem = keyVersion.safeParse(key.keys[version]).data?.public_key;
    if (!pem) throw new Error(`transit key ${name} has no version ${version}; check its min_decryption_version`);
    return { name, version, pem };
  }

  return {
    type: 'vault-transit',
    async create(name, keyType) {
      const reference = `${name}:v1`;
      // Vault leaves a key that exists as it is.
      await vault.write(`${mount}/keys/${parseReference(reference).name}`, { type: VAULT_TYPES[keyType] });
      // If another replica made it, our write changed nothing, and so gave us no index for a standby to wait for.
      for (let looks = 0; looks < LOOKS_FOR_NEW_KEY && !(await read(name)); looks++) await sleep(PAUSE);
      return reference;
    },
    async list() {
      // A policy may leave out `list`, which nothing else here needs.
      const listed = await vault.read(`${mount}/keys?list=true`).catch((error: unknown) => {
        if ((error as { status?: number }).status !== 403) throw error;
      });
      return keyList.optional().parse(listed)?.keys ?? [];
    },
    async pin(reference) {
      const { name, version } = await locate(reference);
      return `${name}:v${version}`;
    },
    async open(reference) {
      const { name, version, pem } = await locate(reference);
      const publicKey = createPublicKey(pem);
      const { hash } = signatureScheme(publicKey);
      // RSA would otherwise be PSS.
      const form =
        publicKey.asymmetricKeyType === 'rsa' ? { signature_algorithm: 'pkcs1v15' } : { marshaling_algorithm: 'asn1' };
      return {
        publicKey,
        async sign(data) {
          const reply = await vault.write(`${mount}/sign/${name}`, {
            input: createHash(hash).update(data).digest('base64'),
            prehashed: true,
            hash_algorithm: hash.replace('sha', 'sha2-'),
            key_version: version,
            ...form,
          });
          return Buffer.from(signed.parse(reply).signature.replace(/^vault:v\d+:/, ''), 'base64');
        },
      };
    },
    async destroy(reference) {
      const { name, version = 1 } = parseReference(reference);
      const key = await read(name);
      if (!key) return;
      // Vault deletes a key with all its versions, and another of them may be the root that took over.
      if (key.latest_version > 1 || version > 1) {
        return warn(`transit key ${name} has other versions, so ${reference} is not deleted; trim it in Vault`);
      }
      try {
        await vault.write(`${mount}/keys/${name}/config`, { deletion_allowed: true });
        await vault.delete(`${mount}/keys/${name}`);
      } catch (error) {
        // Another replica may have got there first.
        if (await read(name)) throw error;
      }
    },
    async check({ create, destroy } = { create: true, destroy: false }) {
      if (!create) return;
      const name = 'castellan-check';
      await vault.require({
        [`${mount}/keys/${name}`]: destroy ? ['read', 'update', 'delete'] : ['read', 'update'],
        [`${mount}/sign/${name}`]: ['update'],
      });
      // Reading cannot tell a missing mount from a missing key. Signing can, and makes no key.
      await vault.write(`${mount}/sign/${name}`, { input: '' }).catch((cause: unknown) => {
        const { status } = cause as { status?: number };
        if (status === 404) throw new Error(`Vault has no transit engine at ${mount}; enable it, or correct mount`);
        if (status !== 400) throw cause;
      });
    },
    close: () => vault.close(),
  };
}
