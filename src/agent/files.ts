import { type KeyObject, randomBytes } from 'node:crypto';
import { mkdir, open, readdir, readFile, readlink, rename, rm, symlink } from 'node:fs/promises';
import { join } from 'node:path';
import type { Svid } from '../client/svid.js';
import { writeCertificates } from '../pki/certificate.js';
import { generateKey, type KeyType, readPrivateKey, writePrivateKey } from '../pki/signer.js';

// The three files are links through `..data`, itself a link to a directory, as in a Kubernetes volume. One rename
// therefore replaces all three, and a crash at any point leaves either the old set or the new.

const CURRENT = '..data';
const PENDING_KEY = '.pending-key.pem';

export async function writeSvid(directory: string, { key, chain, roots }: Svid): Promise<void> {
  const files = [
    ['key.pem', writePrivateKey(key), 0o600],
    ['cert-chain.pem', writeCertificates(chain), 0o644],
    ['root-cert.pem', writeCertificates(roots), 0o644],
  ] as const;
  const version = `..${randomBytes(8).toString('hex')}`;
  await mkdir(join(directory, version), { recursive: true });
  for (const [name, text, mode] of files) await writeDurably(join(directory, version, name), text, mode);
  await sync(join(directory, version));

  await link(directory, CURRENT, version);
  for (const [name] of files) await link(directory, name, join(CURRENT, name));
  await sync(directory);
  const stale = (await readdir(directory)).filter((name) => /^\.\.[0-9a-f]{16}/.test(name) && name !== version);
  for (const name of [...stale, PENDING_KEY]) await rm(join(directory, name), { recursive: true, force: true });
}

/** The key to enrol with. It is on disk before a token is spent on it, so a retry after a lost reply uses the same. */
export async function pendingKey(directory: string, keyType: KeyType): Promise<KeyObject> {
  const file = join(directory, PENDING_KEY);
  const saved = await readFile(file, 'utf8')
    .then(readPrivateKey)
    .catch(() => undefined);
  if (saved) return saved;
  const key = await generateKey(keyType);
  await mkdir(directory, { recursive: true });
  await writeDurably(file, writePrivateKey(key), 0o600);
  await sync(directory);
  return key;
}

async function link(directory: string, name: string, target: string): Promise<void> {
  if ((await readlink(join(directory, name)).catch(() => undefined)) === target) return;
  const draft = join(directory, `..${randomBytes(8).toString('hex')}.link`);
  await symlink(target, draft);
  await rename(draft, join(directory, name));
}

async function writeDurably(file: string, text: string, mode: number): Promise<void> {
  const handle = await open(file, 'w', mode);
  try {
    await handle.writeFile(text);
    await handle.sync();
  } finally {
    await handle.close();
  }
}

async function sync(directory: string): Promise<void> {
  const handle = await open(directory, 'r');
  await handle.sync().finally(() => handle.close());
}
