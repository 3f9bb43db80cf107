import type { KeyObject } from 'node:crypto';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { type Svid, svidOf } from '../../client/svid.js';
import { readCertificates, writeCertificates } from '../../pki/certificate.js';
import { describeKey, generateKey, type KeyType, readPrivateKey, writePrivateKey } from '../../pki/signer.js';
import { type FilePermissions, makeDirectory, PRIVATE } from '../permissions.js';
import { CURRENT, previousVersion, readIfThere, replaceFile, replaceFiles } from './files.js';
import { lockDirectory } from './lock.js';

export const SVID_FILES = { key: 'key.pem', chain: 'cert-chain.pem', roots: 'root-cert.pem' } as const;
const PENDING_KEY = '.pending-key.pem';
const REMOVED_ROOTS = '.dropped-roots';
const MAX_REMOVED_ROOTS = 256;

/** The directory that a machine's identity lives in, held by this process alone. */
export interface IdentityDirectory {
  readonly directory: string;
  /** Undefined if there is no certificate. Throws if the files do not make an SVID. */
  read(): Promise<Svid | undefined>;
  /** The SVID that `current` replaced, with today's roots. Undefined if it is gone, or does not chain to them. */
  readPrevious(current: Svid): Promise<Svid | undefined>;
  /** `pins` are those of the join token that obtained it. */
  write(svid: Svid, pins?: readonly string[]): Promise<void>;
  /** The key to have certified. It is on disk before a token is spent on it, so a retry after a lost reply uses the same. */
  nextKey(keyType?: KeyType, current?: KeyObject): Promise<KeyObject>;
  /** The `caId` of each root that the CA has removed from its trust bundle. Its key may be compromised. */
  removedRoots(): Promise<string[]>;
  close(): void;
}

export async function openIdentityDirectory(
  directory: string,
  keyPermissions: FilePermissions = PRIVATE,
  describe?: () => string,
): Promise<IdentityDirectory> {
  const close = await makeDirectory(directory)
    .then(() => lockDirectory(directory, describe))
    .catch((cause: unknown) => {
      throw new Error(`cannot use ${directory}`, { cause });
    });
  const text = async (...path: string[]): Promise<string> =>
    (await readIfThere(join(directory, ...path)))?.toString() ?? '';
  const removedRoots = async (): Promise<string[]> => (await text(CURRENT, REMOVED_ROOTS)).split('\n').filter(Boolean);
  // Either file may be missing or damaged, and is then as good as empty.
  const pendingKey = (): Promise<KeyObject | undefined> =>
    text(PENDING_KEY)
      .then(readPrivateKey)
      .catch(() => undefined);
  const rootsOnDisk = () =>
    text(SVID_FILES.roots)
      .then(readCertificates)
      .catch(() => []);

  return {
    directory,
    removedRoots,
    close,
    async read() {
      const [key = '', chain = '', roots = ''] = await Promise.all(Object.values(SVID_FILES).map((name) => text(name)));
      try {
        return chain === '' ? undefined : svidOf(readPrivateKey(key), { chain: [chain], roots });
      } catch (cause) {
        throw new Error(`the key, chain and roots in ${directory} do not make an identity`, { cause });
      }
    },
    async readPrevious({ id, roots }) {
      const version = await previousVersion(directory);
      if (version === undefined) return undefined;
      try {
        const key = readPrivateKey(await text(version, SVID_FILES.key));
        const svid = svidOf(key, { chain: [await text(version, SVID_FILES.chain)], roots: writeCertificates(roots) });
        return svid.id === id ? svid : undefined;
      } catch {
        return undefined;
      }
    },
    async write({ key, chain, roots }, pins = []) {
      // Roots that were put there by hand, with no certificate, need not be the CA's own.
      const before = (await text(SVID_FILES.chain)) === '' ? [] : await rootsOnDisk();
      const known = new Set([...(await removedRoots()), ...pins, ...before.map(({ caId }) => caId)]);
      for (const { caId } of roots) known.delete(caId);
      const readable = { ...keyPermissions, mode: 0o644 };
      await replaceFiles(directory, [
        { name: SVID_FILES.key, content: writePrivateKey(key), permissions: keyPermissions },
        { name: SVID_FILES.chain, content: writeCertificates(chain), permissions: readable },
        { name: SVID_FILES.roots, content: writeCertificates(roots), permissions: readable },
        { name: REMOVED_ROOTS, content: [...known].slice(-MAX_REMOVED_ROOTS).join('\n'), permissions: PRIVATE },
      ]);
      if ((await pendingKey())?.equals(key)) await rm(join(directory, PENDING_KEY));
    },
    async nextKey(keyType, current) {
      const saved = await pendingKey();
      if (saved && (!keyType || describeKey(saved) === keyType) && !current?.equals(saved)) return saved;
      const key = await generateKey(keyType ?? 'P-256');
      await replaceFile(directory, { name: PENDING_KEY, content: writePrivateKey(key), permissions: PRIVATE });
      return key;
    },
  };
}
