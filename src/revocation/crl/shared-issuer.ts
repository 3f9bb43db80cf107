import type { Delegation } from '../../ca/issuers/delegated-issuer.js';
import type { Issuer } from '../../ca/issuers/issuer.js';
import { localIssuer } from '../../ca/issuers/local-issuer.js';
import { provenIssuer } from '../../ca/issuers/proven-issuer.js';
import type { TrialContext } from '../../ca/trial.js';
import type { KeyCertBundle } from '../../pki/bundle.js';
import type { Signer } from '../../pki/signer.js';
import { refusal } from '../../protocol/reasons.js';
import { formatTime, MINUTE, SECOND } from '../../runtime/time.js';
import type { IssuerStore, OpenedIssuer } from './issuer-store.js';

const RETRY_PAUSE = 5 * SECOND;

export interface SharedIssuerContext extends TrialContext {
  readonly issuers: IssuerStore;
  readonly distributionPoint?: string;
}

interface Candidate {
  readonly issuer: Issuer;
  readonly signsFrom: number;
  readonly renewAt: number;
}

/**
 * A delegated issuer for a mesh that checks CRLs. It is kept in the store, so that a restart changes nothing and any
 * replica can revoke its leaves. A new one waits for its CRL to reach the peers. Meanwhile the one before it signs or,
 * if there is none, the parent.
 */
export async function sharedIssuer(delegation: Delegation, context: SharedIssuerContext): Promise<Issuer> {
  const { issuers, clock, serverId, distributionPoint } = context;
  const { parent, anchors } = delegation;
  const parentIssuer = parent && (await provenIssuer(parent, context));
  const ceiling = parent?.notAfter ?? Infinity;
  /** The newest first. */
  let candidates: Candidate[] = [];
  let failure: { error: unknown; at: number } | undefined;

  /** One that was made while the clock was ahead is not valid yet. An upstream's clock may be a little ahead. */
  const isValid = ({ path, notAfter }: Pick<Issuer, 'path' | 'notAfter'>): boolean =>
    (path[0]?.notBefore ?? 0) <= clock() + MINUTE && clock() < notAfter;
  const isTrusted = ({ path }: KeyCertBundle): boolean => anchors().some(({ caId }) => caId === path.at(-1)?.caId);

  async function load(): Promise<OpenedIssuer[]> {
    const siblings = (await issuers.list()).filter(({ value, bundle }) => bundle && value.parent === delegation.name);
    candidates = siblings.flatMap(({ bundle, value: { createdAt, signsFrom, notAfter } }) => {
      if (!bundle || !isTrusted(bundle)) return [];
      // One that lasts as long as its parent is the last.
      const renewAt = notAfter >= ceiling ? Infinity : (createdAt + notAfter) / 2;
      return [{ issuer: localIssuer(bundle, distributionPoint), signsFrom, renewAt }];
    });
    return siblings;
  }

  const isDue = (): boolean => !candidates.some(({ issuer, renewAt }) => isValid(issuer) && clock() < renewAt);

  /** One that fails the trial is never stored. */
  async function certify(signer: Signer): Promise<KeyCertBundle> {
    const bundle = await delegation.certify(signer);
    await provenIssuer(bundle, context);
    return bundle;
  }

  async function renew(): Promise<void> {
    const siblings = await load();
    if (!isDue()) return;
    await issuers.add(delegation.name, siblings, certify);
    await load();
  }

  await renew();
  const [first] = candidates;
  if (!first) throw new Error('the new delegated issuer is not in the store');
  let last = first;

  function current(): Pick<Candidate, 'issuer' | 'signsFrom'> {
    const valid = candidates.filter(({ issuer }) => isValid(issuer));
    const ready = valid.find(({ signsFrom }) => signsFrom <= clock());
    if (!ready && parentIssuer) return { issuer: parentIssuer, signsFrom: 0 };
    last = ready ?? valid.at(-1) ?? last;
    return last;
  }

  return {
    get path() {
      return current().issuer.path;
    },
    get signers() {
      return [...new Set([...current().issuer.signers, ...(parent ? [parent] : [])])];
    },
    get warnings() {
      return [...new Set([...current().issuer.warnings, ...(parent?.warnings ?? [])])];
    },
    get notAfter() {
      return current().issuer.notAfter;
    },
    get delegated() {
      return current().issuer !== parentIssuer;
    },
    get working() {
      return current().issuer.working;
    },
    async issue(order) {
      const { issuer, signsFrom } = current();
      // The server stays up and ready while it waits, for it is the one that sends the CRL out.
      if (signsFrom <= clock() || order.id === serverId) return issuer.issue(order);
      const until = formatTime(signsFrom);
      throw refusal('ca_not_ready', `the CA signs from ${until}, when peers will have its new issuer's CRL`);
    },
    async refresh() {
      await current().issuer.refresh();
      if (!isDue()) return;
      if (failure && Math.abs(clock() - failure.at) < RETRY_PAUSE) throw failure.error;
      await renew().catch((cause: unknown) => {
        const error = new Error(`cannot renew the issuer that expires at ${formatTime(last.issuer.notAfter)}`, {
          cause,
        });
        failure = { error, at: clock() };
        throw error;
      });
    },
  };
}
