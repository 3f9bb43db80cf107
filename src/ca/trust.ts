import { type Certificate, readCertificates, writeCertificates } from '../pki/certificate.js';
import type { JwtKey } from '../pki/jwt-key.js';
import { servedRoots } from '../pki/roots.js';
import { type SpiffeBundle, toSpiffeBundle } from '../pki/spiffe-bundle.js';
import { MINUTE } from '../runtime/time.js';
import { type AuthorityRecord, generationsOf, rootsOf } from './record.js';

/** The certificates of one epoch of the record, parsed. */
export interface Trust {
  readonly epoch: number;
  /** Every root in the record, expired or not. */
  readonly listedRoots: readonly Certificate[];
  /** The trust bundle: the signer's roots first, and none that has expired. */
  readonly roots: readonly Certificate[];
  readonly rootsPem: string;
  /** The roots that leaves chain to, each with the time from which that is safe. */
  readonly anchors: readonly { readonly root: Certificate; readonly trustedFrom: number }[];
  readonly formerRoots: readonly Certificate[];
  readonly crossCertificates: readonly Certificate[];
  /** The `caId`s of roots that were dropped in an emergency. */
  readonly distrusted: readonly string[];
}

export function trustOf(record: AuthorityRecord, now: number): Trust {
  const { epoch, current, formerRoots, distrusted } = record;
  const trusted = ({ caId }: { caId: string }): boolean => !distrusted.includes(caId);
  const listedRoots = rootsOf(...generationsOf(record)).filter(trusted);
  const roots = servedRoots(listedRoots, now);
  const anchors = current.roots
    .filter(trusted)
    .filter(({ caId }) => current.anchors.includes(caId))
    .map(({ pem, trustedFrom }) => ({ root: readCertificates(pem)[0], trustedFrom }));
  return {
    epoch,
    listedRoots,
    roots,
    rootsPem: writeCertificates(roots),
    anchors,
    formerRoots: [...listedRoots.filter((root) => !roots.includes(root)), ...formerRoots.flatMap(readCertificates)],
    crossCertificates: current.bridges.flatMap(readCertificates),
    distrusted,
  };
}

/** Whether `trust` is still what `record` gives at `now`. */
export function isCurrent(trust: Trust, { epoch, distrusted }: AuthorityRecord, now: number): boolean {
  return (
    trust.epoch === epoch &&
    trust.distrusted.length === distrusted.length &&
    servedRoots(trust.listedRoots, now).length === trust.roots.length
  );
}

/** The roots that a leaf issued at `now` may chain to. */
export function anchorsAt({ anchors }: Trust, now: number): Certificate[] {
  return anchors.filter(({ trustedFrom }) => trustedFrom <= now).map(({ root }) => root);
}

/** A new root must be published several refresh hints before it is used, and `minWait` is the least that it gets. */
export const refreshHintOf = (minWait: number): number => Math.min(5 * MINUTE, minWait / 5);

/** The JWT keys that are published, and a number that rises when they change. */
export interface PublishedKeys {
  readonly keys: readonly JwtKey[];
  readonly sequence: number;
}

export function spiffeBundleOf({ roots, epoch }: Trust, minWait: number, jwt: PublishedKeys): SpiffeBundle {
  return toSpiffeBundle(roots, epoch + jwt.sequence, refreshHintOf(minWait), jwt.keys);
}
