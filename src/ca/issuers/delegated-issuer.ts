import { auditedCertificate } from '../../audit/certificate.js';
import type { AuditSink } from '../../audit/sink.js';
import { createBundle, type KeyCertBundle } from '../../pki/bundle.js';
import { createIssuingCa } from '../../pki/ca-certificate.js';
import type { Certificate } from '../../pki/certificate.js';
import { levelsLeft } from '../../pki/path.js';
import { generateKey, localSigner, type Signer } from '../../pki/signer.js';
import { refusal } from '../../protocol/reasons.js';
import type { Context } from '../../runtime/context.js';
import { UsageError } from '../../runtime/errors.js';
import { formatTime, SECOND } from '../../runtime/time.js';
import type { TrialContext } from '../trial.js';
import type { Issuer } from './issuer.js';
import { provenIssuer } from './proven-issuer.js';

export interface DelegationContext extends Context, TrialContext {
  readonly audit: AuditSink;
  readonly distributionPoint?: string;
  /** Takes the place of {@link renewingIssuer} in a server that publishes CRLs. */
  sharedIssuer?(delegation: Delegation): Promise<Issuer>;
}

/** Who certifies a delegated issuer. */
export interface Delegation {
  /** The same in every replica, and after a restart. */
  readonly name: string;
  /** Absent for an upstream. */
  readonly parent?: KeyCertBundle;
  anchors(): readonly Certificate[];
  certify(signer: Signer): Promise<KeyCertBundle>;
}

/** Shared issuers are stored. A first start that signs from files stores one before it writes the CA record. */
export const SHARED_ISSUERS_KIND = 'crl-issuers';

const RETRY_PAUSE = 5 * SECOND;

/**
 * Signs leaves with a short-lived CA whose key is only in this process's memory. `certify` has that key certified,
 * once now and again at each half life, so whoever does that is off the request path and may be down for a while.
 */
export async function renewingIssuer(
  certify: (signer: Signer) => Promise<KeyCertBundle>,
  context: TrialContext,
  parents: readonly KeyCertBundle[] = [],
): Promise<Issuer> {
  const { clock } = context;
  const ceiling = Math.min(...parents.map(({ notAfter }) => notAfter));

  async function obtain(): Promise<{ issuer: Issuer; validFrom: number; renewAt: number }> {
    const bundle = await certify(localSigner(await generateKey('P-256')));
    const { notAfter } = bundle;
    return {
      issuer: await provenIssuer(bundle, context),
      validFrom: bundle.certificate.notBefore,
      // From what was granted, which may be less than was asked. One that lasts as long as its parent is the last.
      renewAt: notAfter >= ceiling ? Infinity : (clock() + notAfter) / 2,
    };
  }

  let { issuer, validFrom, renewAt } = await obtain();
  let failure: { error: unknown; at: number; pause: number } | undefined;

  /** It was made while the clock was ahead, and peers would refuse it. */
  const early = (): boolean => clock() < validFrom;

  return {
    get path() {
      return issuer.path;
    },
    get signers() {
      return [...issuer.signers, ...parents];
    },
    get warnings() {
      return [...new Set([issuer, ...parents].flatMap(({ warnings }) => warnings))];
    },
    get notAfter() {
      return issuer.notAfter;
    },
    delegated: true,
    get working() {
      return !early();
    },
    async issue(order) {
      if (!early()) return issuer.issue(order);
      const cause = `the clock has gone back, and the delegated issuer is not valid until ${formatTime(validFrom)}`;
      throw refusal('ca_not_ready', 'the CA cannot sign just now', { cause });
    },
    async refresh() {
      if (clock() < renewAt && !early()) return;
      if (failure && Math.abs(clock() - failure.at) < failure.pause) throw failure.error;
      try {
        ({ issuer, validFrom, renewAt } = await obtain());
        failure = undefined;
      } catch (cause) {
        const error = new Error(`cannot renew the issuer that expires at ${formatTime(issuer.notAfter)}`, { cause });
        failure = { error, at: clock(), pause: Math.min(RETRY_PAUSE, Math.abs(issuer.notAfter - clock()) / 4) };
        throw error;
      }
    },
  };
}

/** A {@link renewingIssuer} beneath `parent`, whose key is then used only twice in each `ttl`. */
export async function delegatedIssuer(parent: KeyCertBundle, ttl: number, context: DelegationContext): Promise<Issuer> {
  const { trustDomain, clock, audit, distributionPoint } = context;
  if (levelsLeft(parent.path) < 1) {
    throw new UsageError(
      `the path length of "${parent.certificate.name}" or a CA above it leaves no room for a delegated issuer; set authority.signing to direct`,
    );
  }
  async function certify(signer: Signer): Promise<KeyCertBundle> {
    const now = clock();
    if (now >= parent.notAfter) throw new Error(`the chain of "${parent.certificate.name}" has expired`);
    const certificate = await createIssuingCa(parent, signer.publicKey, { trustDomain, now, ttl, distributionPoint });
    await audit.record({
      audit: 'delegated-issuer',
      ...auditedCertificate(certificate),
      issuer: parent.certificate.name,
    });
    return createBundle({ signer, certificate, chain: parent.path, roots: parent.roots, trustDomain, now });
  }
  const name = parent.path.map(({ fingerprint }) => fingerprint).join();
  const shared = context.sharedIssuer?.({ name, parent, anchors: () => parent.roots, certify });
  return shared ?? renewingIssuer(certify, context, [parent]);
}
