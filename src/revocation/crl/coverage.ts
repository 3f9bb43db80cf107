import { type CaContext, openHeld, sourcesOf } from '../../ca/context.js';
import type { Issuer } from '../../ca/issuers/issuer.js';
import { type AuthorityRecord, rootsOf } from '../../ca/record.js';
import type { KeyCertBundle } from '../../pki/bundle.js';
import type { Certificate } from '../../pki/certificate.js';

/** A CA that a peer will want a revocation list from. */
export interface Covered {
  readonly ca: Certificate;
  /** Present if we can sign as this CA. */
  readonly signer?: KeyCertBundle;
  /** Whether leaves are being signed under it now. Otherwise it is coming or going. */
  readonly inUse: boolean;
}

/**
 * Gives the CAs on the chain in use and on those that we may move to. The latter's lists go out early, so that they
 * have reached every peer by the time of the switch.
 */
export function coverageOf(context: CaContext): (record: AuthorityRecord, issuer: Issuer) => Promise<Covered[]> {
  let other: { epoch: number; bundle: KeyCertBundle } | undefined;

  async function otherBundle({ epoch, other: generation }: AuthorityRecord): Promise<KeyCertBundle | undefined> {
    if (!generation?.held) return undefined;
    if (other?.epoch !== epoch) other = { epoch, bundle: await openHeld(context, generation) };
    return other.bundle;
  }

  return async (record, issuer) => {
    if (issuer.delegated) {
      throw new Error(
        "a delegated issuer is new at each start, so peers would meet its leaves before its revocation list; set authority.signing to direct and keep the intermediate's key in a key store, or do without revocation lists",
      );
    }
    // Material that cannot be had is reported where it is loaded, and leaves only its own chain uncovered.
    const snapshots = await Promise.all(sourcesOf(context).map((source) => source.snapshot?.().catch(() => undefined)));
    const held = await otherBundle(record).catch(() => undefined);
    const chains = [
      issuer,
      ...snapshots.flatMap((snapshot) => snapshot?.issuer ?? []),
      ...(held ? [{ path: held.path, signers: [held] }] : []),
    ];
    // An RA knows no chain before its upstream replies, but its roots are on every one.
    const inUse =
      issuer.path.length > 0
        ? issuer.path
        : rootsOf(record.current).filter(({ caId }) => record.current.anchors.includes(caId));
    const cas = new Map([...chains.flatMap(({ path }) => path), ...inUse].map((ca) => [ca.caId, ca]));
    return [...cas.values()].map((ca) => ({
      ca,
      signer: chains.flatMap(({ signers }) => signers).find(({ certificate }) => certificate.caId === ca.caId),
      inUse: inUse.some(({ caId }) => caId === ca.caId),
    }));
  };
}
