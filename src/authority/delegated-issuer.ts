import type { Context } from '../common/context.js';
import { SECOND } from '../common/time.js';
import { createBundle, type KeyCertBundle } from '../pki/bundle.js';
import { createIssuingCa } from '../pki/ca-certificate.js';
import { levelsLeft } from '../pki/path.js';
import { generateKey, localSigner, type Signer } from '../pki/signer.js';
import type { Issuer } from './issuer.js';
import { localIssuer } from './local-issuer.js';

const RETRY_PAUSE = 5 * SECOND;

/**
 * Signs leaves with a short-lived CA whose key is only in this process's memory. `certify` has that key certified,
 * once now and again at each half life, so whoever does that is off the request path and may be down for a while.
 */
export async function renewingIssuer(
  certify: (signer: Signer) => Promise<KeyCertBundle>,
  { clock }: Pick<Context, 'clock'>,
  parents: readonly KeyCertBundle[] = [],
): Promise<Issuer> {
  async function obtain(): Promise<{ issuer: Issuer; renewAt: number }> {
    const issuer = localIssuer(await certify(localSigner(await generateKey('P-256'))));
    // From what was granted, which may be less than was asked.
    return { issuer, renewAt: (clock() + issuer.notAfter) / 2 };
  }

  let { issuer, renewAt } = await obtain();
  let failure: { error: unknown; retryAt: number } | undefined;

  return {
    get path() {
      return issuer.path;
    },
    get signers() {
      return [...issuer.signers, ...parents];
    },
    get notAfter() {
      return issuer.notAfter;
    },
    delegated: true,
    working: true,
    issue: (order) => issuer.issue(order),
    async refresh() {
      if (clock() < renewAt) return;
      if (failure && clock() < failure.retryAt) throw failure.error;
      try {
        ({ issuer, renewAt } = await obtain());
        failure = undefined;
      } catch (cause) {
        const error = new Error(`cannot renew the issuer that expires at ${new Date(issuer.notAfter).toISOString()}`, {
          cause,
        });
        failure = { error, retryAt: clock() + Math.min(RETRY_PAUSE, Math.abs(issuer.notAfter - clock()) / 4) };
        throw error;
      }
    },
  };
}

/** A {@link renewingIssuer} beneath `parent`, whose key is then used only twice in each `ttl`. */
export function delegatedIssuer(parent: KeyCertBundle, ttl: number, context: Context): Promise<Issuer> {
  const { trustDomain, clock } = context;
  if (levelsLeft(parent.path) < 1) {
    throw new Error(
      `the path length of "${parent.certificate.name}" or a CA above it leaves no room for a delegated issuer; set authority.signing to direct`,
    );
  }
  async function certify(signer: Signer): Promise<KeyCertBundle> {
    const now = clock();
    if (now >= parent.notAfter) throw new Error(`the chain of "${parent.certificate.name}" has expired`);
    const certificate = await createIssuingCa(parent, signer.publicKey, { trustDomain, now, ttl });
    return createBundle({ signer, certificate, chain: parent.path, roots: parent.roots, trustDomain, now });
  }
  return renewingIssuer(certify, context, [parent]);
}
