import { createHash } from 'node:crypto';
import { type Enrolment, enrolments } from '../enrolment/enrolments.js';
import { isFromOwnSigner, type OwnCas } from '../enrolment/signers.js';
import { type Certificate, parseCertificate } from '../pki/certificate.js';
import { keyIdOf } from '../pki/leaf.js';
import { buildPath, type Path } from '../pki/path.js';
import { issueTimeOfSerial, type Lineage, lineageOfSerial } from '../pki/serial.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { wholeSeconds } from '../runtime/time.js';
import type { Versioned } from '../store/records.js';
import type { VerifierContext } from './verifier.js';

/** A client certificate that chains to one of our own roots. That alone does not make it ours. */
export interface ValidatedChain {
  readonly leaf: Certificate;
  readonly path: Path;
  readonly id: SpiffeId;
  /** It was valid in its day, but it has expired or its root has been retired. */
  readonly lapsed: boolean;
}

/** What our records say of a client certificate. */
export interface Identified {
  readonly issuedByUs: boolean;
  readonly issuedAt: number;
  readonly lineage: Lineage;
  readonly keyHash: string;
  /** The enrolment under which it was issued, if that still stands. */
  readonly machine?: Versioned<Enrolment>;
  readonly holdsLatestKey: boolean;
}

/** A chain in DER, leaf first. A connection gives the same array to each of its calls. */
export type PresentedChain = readonly [Buffer, ...Buffer[]];

/**
 * Gives a function that throws with what is wrong with a chain. A connection's path is built once, and stands for as
 * long as the roots are the same and every certificate on it is in date.
 */
export function chainValidator(): (presented: PresentedChain, ownCas: OwnCas, now: number) => ValidatedChain {
  const validated = new WeakMap<PresentedChain, Pick<OwnCas, 'roots'> & { chain: ValidatedChain }>();
  return (presented, ownCas, now) => {
    const known = validated.get(presented);
    const isInDate = ({ notBefore, notAfter }: Certificate): boolean => notBefore <= now && now < notAfter;
    if (known?.roots === ownCas.roots && known.chain.path.every(isInDate)) return known.chain;
    const chain = validateChain(presented, ownCas, now);
    if (!chain.lapsed) validated.set(presented, { roots: ownCas.roots, chain });
    return chain;
  };
}

function validateChain([der, ...rest]: PresentedChain, { roots, formerRoots }: OwnCas, now: number): ValidatedChain {
  const leaf = parseCertificate(der);
  const [uri, another] = leaf.uris;
  if (leaf.isCa || uri === undefined || another !== undefined) throw new Error('it is not a leaf with one SPIFFE ID');
  const id = parseSpiffeId(uri);
  const intermediates = rest.map(parseCertificate);
  try {
    return { leaf, id, lapsed: false, path: buildPath(leaf, { intermediates, roots, at: now }) };
  } catch (error) {
    if (now < leaf.notBefore) throw error;
    const at = (leaf.notBefore + leaf.notAfter) / 2;
    return { leaf, id, lapsed: true, path: buildPath(leaf, { intermediates, roots: [...roots, ...formerRoots], at }) };
  }
}

/** Any CA under our roots can copy a serial and an ID, so neither is believed until the certificate is shown to be ours. */
export async function identify(
  { leaf, path, id }: ValidatedChain,
  ownCas: OwnCas,
  { store, ledger }: Pick<VerifierContext, 'store' | 'ledger'>,
): Promise<Identified> {
  const { serial } = leaf;
  const keyHash = createHash('sha256').update(leaf.spki).digest('hex');
  const [entry] = (await ledger?.find({ serial, id, limit: 1 })) ?? [];
  // In RA mode the upstream picks the serial, so only the ledger knows the lineage.
  const lineage = entry?.lineage ?? lineageOfSerial(serial);
  const issuedAt = entry?.issuedAt ?? issueTimeOfSerial(serial) ?? leaf.notBefore;

  const record = await enrolments(store).get(lineage);
  const enrolled = record?.value.id === id ? record : undefined;
  const holdsLatestKey = enrolled?.value.keys.includes(keyHash) ?? false;
  // A machine that was forgotten and enrolled anew has the same lineage, but not its earlier certificates.
  const enrolledAt = enrolled?.value.enrolledAt ?? Infinity;
  const isCurrent = holdsLatestKey || issuedAt >= (entry ? enrolledAt : wholeSeconds(enrolledAt));

  async function issuedByUs(): Promise<boolean> {
    // Not every signer is on record: the first release kept none. But a machine's latest key is one that we certified.
    if (!entry) return holdsLatestKey || isFromOwnSigner(store, ownCas, path);
    if (entry.keyHash !== keyHash || entry.notAfter !== leaf.notAfter) return false;
    return entry.issuerKeyId === keyIdOf(path[1] ?? leaf).toString('hex') || isFromOwnSigner(store, ownCas, path);
  }

  return {
    issuedByUs: await issuedByUs(),
    issuedAt,
    lineage,
    keyHash,
    machine: isCurrent ? enrolled : undefined,
    holdsLatestKey,
  };
}
