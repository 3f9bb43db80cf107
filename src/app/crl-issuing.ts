import { statSync } from 'node:fs';
import { join } from 'node:path';
import type { DelegationContext } from '../ca/issuers/delegated-issuer.js';
import type { TrialContext } from '../ca/trial.js';
import type { Config } from '../config/schema.js';
import { openIssuerKeys } from '../revocation/crl/issuer-keys.js';
import { type IssuerStore, issuerStore } from '../revocation/crl/issuer-store.js';
import { sharedIssuer } from '../revocation/crl/shared-issuer.js';
import type { CrlFile } from '../revocation/crl/supplied.js';
import type { Context } from '../runtime/context.js';
import { lazy } from '../runtime/once.js';
import type { Store } from '../store/store.js';

/** What CRLs change about how leaves are signed. It is empty if there are none. */
export interface CrlIssuing extends Pick<DelegationContext, 'distributionPoint' | 'sharedIssuer'> {
  readonly issuerStore?: IssuerStore;
}

export function crlFilesOf({ crl, authority }: Config): CrlFile[] {
  const files: CrlFile[] = crl.file ? [{ path: crl.file, required: true }] : [];
  for (const source of [authority, authority.next]) {
    if (source?.mode === 'intermediate' && source.directory)
      files.push({ path: join(source.directory, 'ca-crl.pem'), required: false });
  }
  return files;
}

function hasContent(path: string): boolean {
  try {
    return statSync(path).size > 0;
  } catch {
    // A directory that cannot be read is reported where it is loaded.
    return false;
  }
}

export function crlIssuingOf(
  config: Config,
  context: Context & TrialContext & { readonly store: Store },
  serving: boolean,
): CrlIssuing {
  const { sign, distributionPoint, issuerSecret } = config.crl;
  if (!sign && !crlFilesOf(config).some(({ path, required }) => required || hasContent(path))) return {};
  const keys = lazy(() => openIssuerKeys(issuerSecret, config.dataDir));
  const issuers = issuerStore({ ...context, maxTtl: config.certificates.maxTtl }, keys);
  return {
    distributionPoint,
    issuerStore: issuers,
    sharedIssuer: serving
      ? (delegation) => sharedIssuer(delegation, { ...context, issuers, distributionPoint })
      : undefined,
  };
}
