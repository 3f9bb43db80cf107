import { createCipheriv, createDecipheriv, createPrivateKey, hkdfSync, type KeyObject, randomBytes } from 'node:crypto';
import { constants, existsSync } from 'node:fs';
import { access, link, mkdir, readFile, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { UsageError } from '../../runtime/errors.js';
import type { Secret } from '../../runtime/settings.js';

// Only a delegated issuer's own key can revoke its leaves, so with CRLs that key must outlive the process. It goes into
// the store sealed with AES-256-GCM, under a secret that is neither in the store nor in its backups.

const FILE = 'issuer-secret';
const MIN_SECRET_LENGTH = 32;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

export interface IssuerKeys {
  /** The same for all that hold the same secret. It gives nothing away. */
  readonly id: string;
  seal(key: KeyObject): string;
  /** Undefined if it was sealed under another secret. */
  unseal(sealed: string): KeyObject | undefined;
}

/** With no `secret`, one is made in `dataDir`, which the workers of a server share. */
export async function openIssuerKeys(secret: Secret | undefined, dataDir: string): Promise<IssuerKeys> {
  const material = secret ? readSecret(secret) : await readOrCreate(dataDir).catch(unusable(dataDir));
  const derive = (purpose: string): Buffer => Buffer.from(hkdfSync('sha256', material, '', `castellan ${purpose}`, 32));
  const [id, sealingKey] = [derive('issuer secret id').toString('hex', 0, 8), derive('issuer sealing key')];
  return {
    id,
    seal(key) {
      const nonce = randomBytes(NONCE_BYTES);
      const cipher = createCipheriv('aes-256-gcm', sealingKey, nonce);
      const body = [cipher.update(key.export({ type: 'pkcs8', format: 'der' })), cipher.final()];
      return `${id}.${Buffer.concat([nonce, ...body, cipher.getAuthTag()]).toString('base64')}`;
    },
    unseal(sealed) {
      if (!sealed.startsWith(`${id}.`)) return undefined;
      const bytes = Buffer.from(sealed.slice(id.length + 1), 'base64');
      const decipher = createDecipheriv('aes-256-gcm', sealingKey, bytes.subarray(0, NONCE_BYTES));
      decipher.setAuthTag(bytes.subarray(-TAG_BYTES));
      const key = Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]);
      return createPrivateKey({ key, type: 'pkcs8', format: 'der' });
    },
  };
}

/** Throws what {@link openIssuerKeys} would, and writes nothing. */
export async function checkIssuerKeys(secret: Secret | undefined, dataDir: string): Promise<void> {
  if (secret || existsSync(join(dataDir, FILE))) return void (await openIssuerKeys(secret, dataDir));
  let nearest = dataDir;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  await access(nearest, constants.W_OK).catch(unusable(dataDir));
}

function readSecret(secret: Secret): string {
  try {
    const text = secret();
    if (text.length >= MIN_SECRET_LENGTH) return text;
    throw new Error(`it has fewer than ${MIN_SECRET_LENGTH} characters; make one with \`openssl rand -hex 32\``);
  } catch (cause) {
    throw new UsageError('crl.issuerSecret cannot be used', { cause });
  }
}

async function readOrCreate(dataDir: string): Promise<string> {
  const file = join(dataDir, FILE);
  if (!existsSync(file)) {
    const draft = `${file}.${randomBytes(8).toString('hex')}`;
    await mkdir(dataDir, { recursive: true, mode: 0o700 });
    await writeFile(draft, `${randomBytes(32).toString('hex')}\n`, { mode: 0o600, flush: true });
    // Of workers that start together, one makes the link, and all read its file whole.
    await link(draft, file)
      .catch((error: NodeJS.ErrnoException) => error.code === 'EEXIST' || Promise.reject(error))
      .finally(() => rm(draft));
  }
  const text = (await readFile(file, 'utf8')).trim();
  if (text.length < MIN_SECRET_LENGTH) throw new Error(`${file} is cut short`);
  return text;
}

function unusable(dataDir: string): (cause: unknown) => never {
  return (cause) => {
    const message = `CRLs with a delegated issuer need a secret, and none can be kept in ${dataDir}; set crl.issuerSecret`;
    throw new UsageError(message, { cause });
  };
}
