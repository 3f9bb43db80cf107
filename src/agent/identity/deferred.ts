import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { type Svid, svidOf } from '../../client/svid.js';
import { writeCertificates } from '../../pki/certificate.js';
import { readPrivateKey, writePrivateKey } from '../../pki/signer.js';
import { PRIVATE } from '../permissions.js';
import { readIfThere, replaceFile } from './files.js';

/** An SVID that is not valid yet. It is kept, since the token that obtained it may not work again. */
export interface Deferred {
  readonly svid: Svid;
  /** Those of the join token. */
  readonly pins: readonly string[];
}

const FILE = '.deferred-svid.json';
const stored = z.object({
  version: z.literal(1),
  key: z.string(),
  chain: z.string(),
  roots: z.string(),
  pins: z.array(z.string()),
});

/** A file that is damaged is as good as none. */
export async function readDeferred(directory: string): Promise<Deferred | undefined> {
  try {
    const { key, chain, roots, pins } = stored.parse(JSON.parse(String(await readIfThere(join(directory, FILE)))));
    return { svid: svidOf(readPrivateKey(key), { chain: [chain], roots }), pins };
  } catch {
    return undefined;
  }
}

export function writeDeferred(directory: string, { svid: { key, chain, roots }, pins }: Deferred): Promise<void> {
  const pems = { key: writePrivateKey(key), chain: writeCertificates(chain), roots: writeCertificates(roots) };
  const content = JSON.stringify({ version: 1, ...pems, pins });
  return replaceFile(directory, { name: FILE, content, permissions: PRIVATE });
}

export function removeDeferred(directory: string): Promise<void> {
  return rm(join(directory, FILE), { force: true });
}
