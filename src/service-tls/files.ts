import { join } from 'node:path';
import { SVID_FILES } from '../agent/identity/directory.js';
import { type Feed, newFeed } from '../agent/identity/feed.js';
import { svidOf } from '../client/svid.js';
import { writeCertificates } from '../pki/certificate.js';
import { readPrivateKey, writePrivateKey } from '../pki/signer.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import type { Context } from '../runtime/context.js';
import { UsageError } from '../runtime/errors.js';
import type { Stop } from '../runtime/repeat.js';
import { SECOND } from '../runtime/time.js';
import { watchedFiles } from '../runtime/watched-files.js';

/** An SVID in PEM, under the names of Node's TLS options. */
export interface TlsIdentity {
  readonly id: SpiffeId;
  readonly key: string;
  readonly cert: string;
  readonly ca: string;
}

export interface IdentityFiles extends Pick<Feed<TlsIdentity>, 'watch'> {
  get(): TlsIdentity;
}

function identityOf(...[keyPem = '', chainPem = '', rootsPem = '']: string[]): TlsIdentity {
  const { id, key, chain, roots } = svidOf(readPrivateKey(keyPem), { chain: [chainPem], roots: rootsPem });
  return { id, key: writePrivateKey(key), cert: writeCertificates(chain), ca: writeCertificates(roots) };
}

/** Follows the files that an agent renews. While they are missing or do not belong together, the last good set stays. */
export async function followFiles(
  directory: string,
  { repeat, problems }: Pick<Context, 'repeat' | 'problems'>,
): Promise<IdentityFiles & { readonly stop: Stop }> {
  const paths = [SVID_FILES.key, SVID_FILES.chain, SVID_FILES.roots].map((name) => join(directory, name));
  const load = watchedFiles(paths, identityOf);
  // A renewal may have come between two of the files.
  const first = await load()
    .catch(load)
    .catch((cause: unknown) => {
      throw new UsageError(`${directory} holds no identity; have \`castellan agent --out\` keep one there`, { cause });
    });
  const feed = newFeed<TlsIdentity>();
  feed.set(first);

  async function poll(): Promise<void> {
    const latest = await load().catch((cause: unknown) => {
      throw new Error(`cannot use the files in ${directory}, so the last good ones stay`, { cause });
    });
    if (latest !== feed.get()) feed.set(latest);
  }
  return {
    get: () => feed.get() ?? first,
    watch: feed.watch,
    stop: repeat(SECOND / 2, () => problems.watch('identity', poll)),
  };
}
