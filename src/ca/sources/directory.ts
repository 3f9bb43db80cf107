import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { KeyCertBundle } from '../../pki/bundle.js';
import { PkiError } from '../../pki/error.js';
import { rootOf } from '../../pki/path.js';
import type { Context } from '../../runtime/context.js';
import type { Secret } from '../../runtime/settings.js';
import { watched } from '../../runtime/watched-files.js';
import type { Issuer } from '../issuers/issuer.js';
import { newGeneration } from '../record.js';
import { type TrialContext, tryAsServer } from '../trial.js';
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

/** A CA in files, which are read afresh at each poll. */
export function directorySource(
  { directory, passphrase }: DirectoryOptions,
  issuerFor: (bundle: KeyCertBundle) => Promise<Issuer>,
  context: Context & TrialContext,
): Source {
  const { trustDomain, clock } = context;
  async function load(files: CaFiles): Promise<SourceSnapshot & { bundle: KeyCertBundle }> {
    const bundle = readCaFiles(files, { origin: directory, passphrase: passphrase?.(), trustDomain, now: clock() });
    const generation = newGeneration('intermediate', bundle.roots, [rootOf(bundle.path)]);
    const issuer = await issuerFor(bundle).catch((cause: unknown) => {
      throw cause instanceof PkiError ? new PkiError(`${directory} cannot be used: ${cause.message}`) : cause;
    });
    return { generation, issuer, bundle };
  }
  const snapshot = watched(() => readCaDirectory(directory), load);

  return {
    mode: 'intermediate',
    origin: directory,
    snapshot,
    async check(roots) {
      // The snapshot's delegated issuer is renewed only while it is in use.
      const { bundle } = await snapshot();
      const issuer = await issuerFor(bundle);
      await tryAsServer(issuer, roots, [rootOf(bundle.path)], context);
      return issuer.warnings;
    },
  };
}
