import { createPublicKey, randomBytes, verify } from 'node:crypto';
import { afterAll, describe, expect, it } from 'vitest';
import type { KeyStore } from '../../keystores/keystore.js';
import { createRoot } from '../../src/pki/ca-certificate.js';
import { describeKey, generateKey } from '../../src/pki/signer.js';
import { opensslVerify } from './openssl.js';

export interface ContractOptions {
  /** Whether the store has `import`. */
  imports?: boolean;
  /** The length of the longest message to sign. A CRL can be long. */
  longest?: number;
}

/** How each store says that a key has been destroyed. */
export const KEY_IS_GONE = /has no (private )?key|is (PendingDeletion|DESTROY_SCHEDULED)|restore it from a backup/;

export const newKeyName = () => `castellan-${randomBytes(6).toString('hex')}-1`;

/** What every key store does. Each call of `connect` gives a new client of the same keys, as another replica has. */
export function keyStoreContract(
  title: string,
  connect: () => KeyStore | Promise<KeyStore>,
  { imports = false, longest = 100_000 }: ContractOptions = {},
) {
  describe(`${title} as a key store`, () => {
    const opened: KeyStore[] = [];
    async function replica() {
      const keystore = await connect();
      opened.push(keystore);
      return keystore;
    }
    afterAll(async () => {
      for (const keystore of opened) await keystore.close?.();
    });

    it.each([
      ['P-256', 'sha256'],
      ['P-384', 'sha384'],
      ['RSA-2048', 'sha256'],
    ] as const)('makes a %s key that another replica signs with, in the form X.509 wants', async (keyType, hash) => {
      const reference = await (await replica()).create(newKeyName(), keyType);
      const signer = await (await replica()).open(reference);
      expect(describeKey(signer.publicKey)).toBe(keyType);
      for (const data of [1, 32, 48, 4096, longest].map((length) => randomBytes(length))) {
        expect(verify(hash, data, signer.publicKey, await signer.sign(data))).toBe(true);
      }
      const root = await createRoot(signer, { trustDomain: 'cluster.local', now: Date.now(), ttl: 3_600_000 });
      expect(opensslVerify(root.pem, root.pem, '-check_ss_sig')).toBe('OK');
    });

    it('lists the keys that another replica has made, by name', async () => {
      const name = newKeyName();
      await (await replica()).create(name, 'P-256');
      expect(await (await replica()).list()).toContain(name);
    });

    it('keeps apart signatures that are asked for at once', async () => {
      const keystore = await replica();
      const signer = await keystore.open(await keystore.create(newKeyName(), 'P-256'));
      const messages = Array.from({ length: 40 }, () => randomBytes(100));
      const verdicts = messages.map(async (data) => verify('sha256', data, signer.publicKey, await signer.sign(data)));
      expect(await Promise.all(verdicts)).not.toContain(false);
    });

    it('gives the same key when a name is created again, and another for another name', async () => {
      const [keystore, name] = [await replica(), newKeyName()];
      const reference = await keystore.create(name, 'P-256');
      const { publicKey } = await keystore.open(reference);
      expect(await (await replica()).create(name, 'P-256')).toBe(reference);
      expect((await keystore.open(reference)).publicKey.equals(publicKey)).toBe(true);
      const other = await keystore.open(await keystore.create(`${name}0`, 'P-256'));
      expect(other.publicKey.equals(publicKey)).toBe(false);
    });

    it('gives replicas that race to create a name the same key', async () => {
      const name = newKeyName();
      const replicas = [await replica(), await replica(), await replica()];
      const results = await Promise.all(
        replicas.map(async (keystore) => {
          const reference = await keystore.create(name, 'P-256');
          return { reference, key: (await keystore.open(reference)).publicKey.export({ format: 'jwk' }) };
        }),
      );
      expect(results).toEqual([results[0], results[0], results[0]]);
    });

    it('destroys one key, leaves the others, and does not mind doing it twice', async () => {
      const keystore = await replica();
      const doomed = await keystore.create(newKeyName(), 'P-256');
      const kept = await keystore.create(newKeyName(), 'P-256');
      await keystore.destroy(doomed);
      await keystore.destroy(doomed);
      await expect((await replica()).open(doomed)).rejects.toThrow(KEY_IS_GONE);
      expect(describeKey((await keystore.open(kept)).publicKey)).toBe('P-256');
    });

    it('names a key that it does not have, and does not make it', async () => {
      const [keystore, name] = [await replica(), newKeyName()];
      await expect(keystore.open(name)).rejects.toThrow(name);
      await expect(keystore.open(name)).rejects.toThrow(name);
    });

    it('passes its own check', async () => {
      const keystore = await replica();
      await expect(Promise.resolve(keystore.check?.())).resolves.toBeUndefined();
    });

    if (!imports) return;
    it('takes a key in, again if need be, and never over another', async () => {
      const [keystore, name, key] = [await replica(), newKeyName(), await generateKey('P-256')];
      const reference = (await keystore.import?.(name, key)) ?? '';
      expect(await keystore.import?.(name, key)).toBe(reference);
      await expect(keystore.import?.(name, await generateKey('P-256'))).rejects.toThrow('already holds another key');
      expect((await keystore.open(reference)).publicKey.equals(createPublicKey(key))).toBe(true);
    });
  });
}
