import type { KeyCertBundle } from '../../pki/bundle.js';
import { crossSign } from '../../pki/ca-certificate.js';
import { type Certificate, isSelfSigned, readCertificates } from '../../pki/certificate.js';
import { NeedsOperator } from '../../runtime/errors.js';
import { type CaContext, openHeld, sourcesOf } from '../context.js';
import { holds } from '../issuers/issuers.js';
import { keyName } from '../keys/key-names.js';
import { type AuthorityRecord, anchorsOf, type Generation, generationsOf, rootsOf, shareAnchor } from '../record.js';
import type { Source } from '../sources/source.js';
import { tryAsServer } from '../trial.js';

/** Go checks at most 100 signatures and rustls follows at most 6 intermediates, one of which may be an issuer. */
const MAX_CROSS_CERTIFICATES = 4;

const sourceOfNext = ({ next, source }: CaContext): Source => next ?? source;

/** Whether {@link successor} would be a root of our own making. */
export const makesOwnRoot = (context: CaContext): boolean => sourceOfNext(context).create !== undefined;

/** Whether {@link successor} has anything to give. It makes nothing. */
export async function hasSuccessor(context: CaContext, record: AuthorityRecord): Promise<boolean> {
  const source = sourceOfNext(context);
  // Self-signed is also what settings say when they say nothing, which must not move a CA out of another mode.
  if (source.create) return source === context.next || holds(source, record.current);
  // Files that were replaced in place are held back until a person says to start.
  if (!context.next?.snapshot) return false;
  const generation = (await context.next.snapshot().catch(() => undefined))?.generation;
  // Material that cannot be read fails the start when that is due, and nothing before it.
  if (!generation) return true;
  const former = record.formerRoots.flatMap(readCertificates);
  return !shareAnchor(generation, record.current) && !former.some(({ caId }) => generation.anchors.includes(caId));
}

/** The generation that a rotation moves to: a root of our own making, or material that is supplied under another root. */
export async function successor(
  context: CaContext,
  record: AuthorityRecord,
  kind: 'planned' | 'emergency',
): Promise<Generation> {
  const source = sourceOfNext(context);
  // A key left by a planned start that crashed may have been stolen with the rest, so an emergency takes another name.
  const suffix = `${record.generations + 1}${kind === 'emergency' ? '-emergency' : ''}`;
  const generation = source.create
    ? await source.create(await keyName(context.store, suffix), { existing: source === context.next })
    : (await source.snapshot?.())?.generation;
  if (!generation || shareAnchor(generation, record.current)) {
    throw new NeedsOperator('there is no new root to move to; name material under another root in authority.next');
  }
  if (record.other && shareAnchor(generation, record.other)) {
    throw new NeedsOperator(
      'the settings name a root of the rotation under way; name material under another root in authority.next or, to keep the new root, add --keep-new',
    );
  }
  const used = [...rootsOf(...generationsOf(record)), ...record.formerRoots.flatMap(readCertificates)];
  const reused =
    generation.held && anchorsOf(generation).some((root) => used.some(({ spki }) => spki.equals(root.spki)));
  if (reused)
    throw new NeedsOperator(
      'authority.next.key has been a root key here before; name a new key, or remove that setting',
    );
  return generation;
}

/** Throws as {@link successor} would if supplied material is missing or will not do. It makes nothing. */
export async function vetSuccessor(context: CaContext, record: AuthorityRecord): Promise<void> {
  if (!sourceOfNext(context).create) await successor(context, record, 'planned');
}

/** `next` with its root cross-signed by the present one, if we hold that one's key and it may sign a CA. */
export async function crossSigned(
  context: CaContext,
  { current }: AuthorityRecord,
  next: Generation,
): Promise<Generation> {
  const { trustDomain, clock } = context;
  const signer = await rootSigner(context, current);
  const [root, another] = anchorsOf(next);
  if (!signer || !root || another || signer.certificate.maxPathLength !== undefined) return next;
  const now = clock();
  const certificate = await crossSign(signer, root, { trustDomain, now });
  const earlier = current.bridges.filter((pem) => readCertificates(pem)[0].notAfter > now);
  return { ...next, bridges: [certificate.pem, ...earlier].slice(0, MAX_CROSS_CERTIFICATES) };
}

async function rootSigner(context: CaContext, generation: Generation): Promise<KeyCertBundle | undefined> {
  if (generation.held) {
    return isSelfSigned(readCertificates(generation.held.chain)[0]) ? openHeld(context, generation) : undefined;
  }
  const snapshot = await context.source.snapshot?.();
  const signers = snapshot && shareAnchor(snapshot.generation, generation) ? snapshot.issuer.signers : [];
  return signers.find(({ certificate }) => isSelfSigned(certificate));
}

/**
 * Gives `record` if the generation that signs in it, or that is being published, passes the trial against all of its
 * roots. Moving to one that fails would stop the CA.
 */
export async function proven(context: CaContext, record: AuthorityRecord): Promise<AuthorityRecord> {
  const generation = (record.phase === 'publishing' && record.other) || record.current;
  await proveSigns(context, generation, rootsOf(...generationsOf(record)));
  return record;
}

/** Puts a new issuer for `generation` through the trial against `roots`, and gives its warnings. */
export async function proveSigns(
  context: CaContext,
  generation: Generation,
  roots: readonly Certificate[],
): Promise<readonly string[]> {
  const sources = sourcesOf(context);
  if (sources.some((source) => holds(source, generation))) {
    const issuer = await context.issuerFor(await openHeld(context, generation));
    await tryAsServer(issuer, roots, anchorsOf(generation), context);
    return issuer.warnings;
  }
  // The other source may be broken, which is often the reason for an abort.
  let failure: unknown;
  for (const source of generation.held ? [] : sources) {
    const snapshot = await source.snapshot?.().catch((error: unknown) => {
      failure ??= error;
    });
    if (snapshot && shareAnchor(snapshot.generation, generation)) return (await source.check?.(roots)) ?? [];
  }
  if (failure) throw failure;
  const names = anchorsOf(generation).map(({ name }) => `"${name}"`);
  throw new NeedsOperator(`neither authority nor authority.next provides the CA under root ${names}; set it again`);
}
