import { type CaContext, openHeld, sourcesOf } from '../../ca/context.js';
import type { Issuer } from '../../ca/issuers/issuer.js';
import { type AuthorityRecord, anchorsOf, type Generation, generationsOf } from '../../ca/record.js';
import type { KeyCertBundle } from '../../pki/bundle.js';
import type { Certificate } from '../../pki/certificate.js';
import { CRL_SIGN } from '../../pki/extensions.js';

/** A CA that a peer will want a CRL from. */
export interface Covered {
  readonly ca: Certificate;
  /** Present if we can sign as this CA. */
  readonly signer?: KeyCertBundle;
  /** Whether leaves are being signed under it now. Otherwise it is coming or going. */
  readonly inUse: boolean;
}

export interface Coverage {
  readonly covered: readonly Covered[];
  /** By `caId`: every CA key that this process has had under a root that is still trusted, replaced ones too. */
  readonly signers: ReadonlyMap<string, KeyCertBundle>;
}

type Chain = Pick<Issuer, 'path' | 'signers'>;

export const maySignCrls = ({ keyUsage = CRL_SIGN }: Certificate): boolean => (keyUsage & CRL_SIGN) !== 0;

/**
 * Gives the CAs on the chain in use and on those that we may move to. The latter's CRLs go out early, so that they
 * have reached every peer by the time of the switch.
 */
export function coverageOf(context: CaContext): (record: AuthorityRecord, issuer: Issuer) => Promise<Coverage> {
  let other: { epoch: number; bundle: KeyCertBundle } | undefined;
  const signers = new Map<string, KeyCertBundle>();

  async function otherBundle({ epoch, other: generation }: AuthorityRecord): Promise<KeyCertBundle | undefined> {
    if (!generation?.held) return undefined;
    if (other?.epoch !== epoch) other = { epoch, bundle: await openHeld(context, generation) };
    return other.bundle;
  }

  return async (record, issuer) => {
    // Material that cannot be had is reported where it is loaded, and leaves only its own chain uncovered.
    const snapshots = await Promise.all(sourcesOf(context).map((source) => source.snapshot?.().catch(() => undefined)));
    const held = await otherBundle(record).catch(() => undefined);
    const covered = coveredBy(record.current, issuer, [
      ...snapshots.flatMap((snapshot) => snapshot?.issuer ?? []),
      ...(held ? [{ path: held.path, signers: [held] }] : []),
    ]);

    const roots = generationsOf(record).flatMap((generation) => generation.roots.map(({ caId }) => caId));
    for (const [caId, { path, notAfter }] of signers) {
      if (notAfter < context.clock() || !roots.includes(path.at(-1)?.caId ?? '')) signers.delete(caId);
    }
    for (const { ca, signer } of covered) if (signer) signers.set(ca.caId, signer);
    return { covered, signers };
  };
}

export function coveredBy(generation: Generation, current: Chain, others: readonly Chain[] = []): Covered[] {
  const chains = [current, ...others];
  // An RA knows no chain before its upstream replies, but its roots are on every one.
  const inUse = current.path.length > 0 ? current.path : anchorsOf(generation);
  const cas = new Map([...inUse, ...chains.flatMap(({ path }) => path)].map((ca) => [ca.caId, ca]));
  return [...cas.values()].map((ca) => ({
    ca,
    signer: chains.flatMap(({ signers }) => signers).find(({ certificate }) => certificate.caId === ca.caId),
    inUse: inUse.some(({ caId }) => caId === ca.caId),
  }));
}

export function describeGap({ ca, signer }: Covered): string {
  const remedy = maySignCrls(ca)
    ? `add its current CRL to ca-crl.pem or crl.file${signer ? ', or set crl.sign' : ''}`
    : 'its key usage lacks cRLSign, so rotate to a CA that has it';
  return `"${ca.name}" needs a CRL, since peers refuse a chain in which only some CAs have one; ${remedy}`;
}
