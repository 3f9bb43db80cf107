import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { Source } from '../access/manifests/manifest.js';
import { fullAllowance, manifestsUnder, readSources } from '../admin/access/files.js';
import type { Context } from '../runtime/context.js';
import { explain } from '../runtime/errors.js';
import { mapInSlices } from '../runtime/slices.js';
import { SECOND } from '../runtime/time.js';
import type { Store } from '../store/store.js';
import { CHECKSUMS, verifyChecksums } from './checksums.js';
import type { Compiler } from './compiler.js';
import { lastGoodOf } from './last-good.js';
import type { PolicySource } from './source.js';

const RETRY = 5 * SECOND;

/** Reads a directory's manifests, and throws if they may be damaged. With checksums, nothing need be inferred. */
export async function readUndamaged(
  directory: string,
  lastGood: readonly Source[],
  compiler: Pick<Compiler, 'refuseDamage'>,
): Promise<Source[]> {
  const sources = await readSources(directory, fullAllowance());
  const checksums = await readFile(join(directory, CHECKSUMS), 'utf8').catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw error;
  });
  if (checksums !== undefined) await verifyChecksums(directory, checksums, sources);
  await compiler.refuseDamage({ sources, before: checksums === undefined ? lastGood : [] });
  return sources;
}

async function markOf(file: string): Promise<string> {
  const found = await stat(file).catch(() => undefined);
  return [file, found?.ino, found?.size, found?.ctimeMs].join();
}

/** Changes with any write, rename or swap of a link. */
async function fingerprintOf(directory: string): Promise<string> {
  try {
    const files = [...(await manifestsUnder(directory)), join(directory, CHECKSUMS)];
    return (await Promise.all(await mapInSlices(files, markOf))).join();
  } catch (error) {
    return explain(error);
  }
}

/** Follows a directory. A change counts once two polls agree on it, and only if it is undamaged. */
export function directorySource(
  directory: string,
  compiler: Pick<Compiler, 'refuseDamage'>,
  { store, clock }: Pick<Context, 'clock'> & { readonly store: Store },
): PolicySource {
  const stored = lastGoodOf(store, directory);
  let good: readonly Source[] | undefined;
  let lastSeen: string | undefined;
  let judged: { fingerprint: string; at: number; fault?: unknown } | undefined;
  let unsaved = false;

  async function judge(fingerprint: string): Promise<void> {
    // Another replica may have accepted a removal that this one missed. An empty memory is no ground for comparison.
    const shared = await stored.readIfChanged().catch((error: unknown) => {
      if (!good) throw error;
    });
    const before = shared ?? good;
    try {
      const sources = await readUndamaged(directory, before ?? [], compiler);
      // A change during the read could have given some files from before it and some from after.
      if ((await fingerprintOf(directory)) !== fingerprint) throw new Error('it changed while it was being read');
      if (!isDeepStrictEqual(sources, good)) good = sources;
      unsaved = true;
      judged = { fingerprint, at: clock() };
    } catch (cause) {
      good = before;
      const outcome = good ? 'its last good policy stays in force' : 'machines keep what they have';
      judged = { fingerprint, at: clock(), fault: new Error(`${directory} is not applied, and ${outcome}`, { cause }) };
    }
  }

  return {
    name: directory,
    current: () => good,
    async poll() {
      const [earlier, fingerprint] = [lastSeen, await fingerprintOf(directory)];
      lastSeen = fingerprint;
      const retry = judged?.fault && Math.abs(clock() - judged.at) >= RETRY;
      if (fingerprint === earlier && (fingerprint !== judged?.fingerprint || retry)) await judge(fingerprint);
      if (judged?.fault) throw judged.fault;
      if (!unsaved || !good) return;
      await stored.write(good).catch((cause: unknown) => {
        throw new Error(`${directory} is applied, but cannot be kept for a restart`, { cause });
      });
      unsaved = false;
    },
  };
}
