import { readFile } from 'node:fs/promises';
import { type Crl, readCrls } from '../../pki/crl.js';
import type { Log } from '../../runtime/log.js';

export interface CrlFile {
  readonly path: string;
  /** Whether it is an error for the file to be missing. */
  readonly required: boolean;
}

export interface Supplied {
  /** The last good CRLs of each file. */
  readonly crls: readonly Crl[];
  /** Why a file cannot be used now. */
  readonly unusable?: Error;
  /** Names a delta CRL that was left out. */
  readonly skipped?: Error;
}

/** Follows the operator's CRLs. A blank file counts as none, as it does for istiod. */
export function suppliedCrls(files: readonly CrlFile[], log: Log): () => Promise<Supplied> {
  const readers = files.map((file) => follow(file, log));
  return async () => {
    const all = await Promise.all(readers.map((read) => read()));
    return {
      crls: all.flatMap(({ crls }) => crls),
      unusable: all.find(({ unusable }) => unusable)?.unusable,
      skipped: all.find(({ skipped }) => skipped)?.skipped,
    };
  };
}

function follow({ path, required }: CrlFile, log: Log): () => Promise<Supplied> {
  let good: Supplied & { text?: string } = { crls: [] };
  let wasBlank = false;

  return async () => {
    try {
      const text = await readFile(path, 'utf8').catch((error: NodeJS.ErrnoException) => {
        if (required || error.code !== 'ENOENT') throw error;
        return '';
      });
      const blank = text.trim() === '';
      if (!blank && text !== good.text) good = { ...usable(path, readCrls(text), log), text };
      // A file is blank for a moment while it is rewritten, so that counts only when it is seen twice.
      if (blank && wasBlank) good = { crls: [] };
      wasBlank = blank;
      return good;
    } catch (cause) {
      return { crls: good.crls, unusable: new Error(`${path} cannot be used`, { cause }) };
    }
  };
}

/** Only a delta beside its base can be left out. Without any other CRL, Envoy would refuse all that CA's leaves. */
function usable(path: string, all: readonly Crl[], log: Log): Supplied {
  const describe = ({ issuerName, flaw }: Crl): string => `the CRL of "${issuerName}" ${flaw}`;
  const crls = all.filter(({ flaw }) => !flaw);
  const flawed = all.filter(({ flaw }) => flaw);
  const fatal = flawed.find(({ isDelta, issuer }) => !isDelta || !crls.some((base) => base.issuer.equals(issuer)));
  if (fatal) throw new Error(describe(fatal));
  for (const { issuerName } of crls.filter(({ isNumbered }) => !isNumbered))
    log.warn({ path }, `the CRL of "${issuerName}" has no CRL number, which newer releases of rustls-webpki require`);
  return { crls, skipped: flawed[0] && new Error(`${path} is relayed only in part: ${describe(flawed[0])}`) };
}

/** Verifiers take one CRL for each of these. */
export function seriesOf({ issuer, authorityKeyId, scope }: Crl): string {
  return [issuer.toString('hex'), authorityKeyId, scope].join();
}

export const newestFirst = (a: Crl, b: Crl): number => b.thisUpdate - a.thisUpdate;
