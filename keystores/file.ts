import { type KeyObject, randomUUID } from 'node:crypto';
import { type FileHandle, link, mkdir, open, readdir, readFile, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { generateKey, localSigner, readPrivateKey, writePrivateKey } from '../src/pki/signer.js';
import type { KeyStore } from './keystore.js';

export interface FileKeyStoreOptions {
  readonly directory: string;
  /** Opens encrypted keys, and encrypts new ones. */
  readonly passphrase?: () => string;
}

/** One PEM file per key, readable by its owner alone. */
export function fileKeyStore({ directory, passphrase }: FileKeyStoreOptions): KeyStore {
  function fileOf(name: string): string {
    if (!/^\w[\w.-]*$/.test(name)) throw new Error(`${JSON.stringify(name)} is not the name of a key`);
    return join(directory, `${name}.pem`);
  }

  async function read(name: string): Promise<KeyObject> {
    const file = fileOf(name);
    try {
      return readPrivateKey(await readFile(file, 'utf8'), passphrase?.());
    } catch (cause) {
      const missing = (cause as NodeJS.ErrnoException).code === 'ENOENT';
      throw new Error(`cannot open the CA key ${file}${missing ? '; restore it from a backup' : ''}`, { cause });
    }
  }

  function encode(key: KeyObject): string {
    if (!passphrase) return writePrivateKey(key);
    return key.export({ type: 'pkcs8', format: 'pem', cipher: 'aes-256-cbc', passphrase: passphrase() }).toString();
  }

  /** A key file appears whole or not at all, and is never replaced: link() fails where rename() would overwrite. */
  async function writeIfAbsent(name: string, key: KeyObject): Promise<void> {
    if (await mkdir(directory, { recursive: true, mode: 0o700 })) await syncDirectory(dirname(directory));
    const draft = join(directory, `.draft-${randomUUID()}`);
    try {
      await writeDraft(draft, encode(key));
      await link(draft, fileOf(name));
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
    } finally {
      await rm(draft, { force: true });
    }
    await syncDirectory(directory);
  }

  return {
    type: 'file',
    async create(name, keyType) {
      await writeIfAbsent(name, await generateKey(keyType));
      return name;
    },
    async import(name, key) {
      await writeIfAbsent(name, key);
      if (!key.equals(await read(name))) throw new Error(`${fileOf(name)} already holds another key`);
      return name;
    },
    open: async (name) => localSigner(await read(name)),
    async list() {
      const files = await readdir(directory).catch((error: NodeJS.ErrnoException) => {
        if (error.code === 'ENOENT') return [];
        throw error;
      });
      return files.flatMap((file) => /^(.+)\.pem$/.exec(file)?.[1] ?? []);
    },
    destroy: async (name) => rm(fileOf(name), { force: true }),
  };
}

async function writeDraft(file: string, content: string): Promise<void> {
  const handle = await open(file, 'wx', 0o600);
  try {
    if (process.geteuid?.() === 0) await giveToOwnerOf(dirname(file), handle);
    await handle.writeFile(content);
    await handle.sync();
  } finally {
    await handle.close();
  }
}

/** Otherwise `sudo castellan rotate` would make a key that the server, under its own user, cannot open. */
async function giveToOwnerOf(directory: string, handle: FileHandle): Promise<void> {
  const { uid, gid } = await stat(directory);
  // Root in a container may lack CAP_CHOWN, and then keeps the key.
  await handle.chown(uid, gid).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EPERM') throw error;
  });
}

async function syncDirectory(directory: string): Promise<void> {
  const handle = await open(directory, 'r');
  try {
    await handle.sync();
  } finally {
    await handle.close();
  }
}
