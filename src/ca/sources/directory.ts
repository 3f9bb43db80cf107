import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { KeyCertBundle } from '../../pki/bundle.js';
import { rootOf } from '../../pki/path.js';
import type { Context } from '../../runtime/context.js';
import type { Secret } from '../../runtime/settings.js';
import type { Issuer } from '../issuers/issuer.js';
import { newGeneration } from '../record.js';
import { CA_FILE_NAMES, type CaFiles, readCaFiles } from './ca-files.js';
import type { Source, SourceSnapshot } from './source.js';

export interface DirectoryOptions {
  readonly directory: string;
  readonly passphrase?: Secret;
}

/** Reads whichever CA files are in `directory`. */
export async function readCaDirectory(directory: string): Promise<CaFiles> {
  async function read(name: string): Promise<[string, string | undefined]> {
    try {
      return [name, await readFile(join(directory, name), 'utf8')];
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code === 'ENOENT') return [name, undefined];
      throw new Error(`cannot read ${join(directory, name)}`, { cause });
    }
  }
  return Object.fromEntries(await Promise.all(CA_FILE_NAMES.map(read)));
}

/**
 * A CA in files. They are read afresh at each poll and compared by content, which sees every kind of change: edits,
 * renames, and Kubernetes' symlink swaps.
 */
export function directorySource(
  { directory, passphrase }: DirectoryOptions,
  issuerFor: (bundle: KeyCertBundle) => Promise<Issuer>,
  { trustDomain, clock, log }: Context,
): Source {
  let lastRead: CaFiles | undefined;
  let loaded: { files: CaFiles; snapshot: SourceSnapshot } | undefined;

  return {
    mode: 'intermediate',
    origin: directory,
    async snapshot() {
      const files = await readCaDirectory(directory);
      // A root file that is half written can be valid, so a change counts only once two polls agree on it.
      const settled = isDeepStrictEqual(files, lastRead);
      lastRead = files;
      if (loaded && (!settled || isDeepStrictEqual(files, loaded.files))) return loaded.snapshot;

      const bundle = readCaFiles(files, { origin: directory, passphrase: passphrase?.(), trustDomain, now: clock() });
      for (const warning of bundle.warnings) log.warn({ directory }, warning);
      const generation = newGeneration('intermediate', bundle.roots, [rootOf(bundle.path)]);
      loaded = { files, snapshot: { generation, issuer: await issuerFor(bundle) } };
      return loaded.snapshot;
    },
  };
}
