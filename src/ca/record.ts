import { z } from 'zod';
import { type Certificate, distinct, readCertificates } from '../pki/certificate.js';
import { codecOf, type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

// The one record that says who signs and which roots are in the trust bundle. Certificates in it are PEM.

const keyReference = z.strictObject({ store: z.string(), reference: z.string() });

/** A signer and the roots that go with it. A rotation moves from one generation to the next. */
const generation = z.strictObject({
  mode: z.enum(['self-signed', 'intermediate', 'ra']),
  /** `trustedFrom` is when every unexpired leaf will have come with that root. */
  roots: z.array(z.strictObject({ pem: z.string(), caId: z.string(), trustedFrom: z.number() })),
  /** The `caId`s of the roots that this generation's leaves chain to. Its other roots are trusted, and never signed under. */
  anchors: z.array(z.string()),
  /** The key, and its certificate followed by that one's issuers. Absent where files or an upstream supply them. */
  held: z.strictObject({ key: keyReference, chain: z.string() }).optional(),
  /** When we made the root, if we did. */
  madeAt: z.number().optional(),
  /** This root cross-signed by the one before it, and so on back. Only the server's and istiod's TLS chains carry them. */
  bridges: z.array(z.string()),
});

const EVENTS = ['created', 'amended', 'started', 'switched', 'finished', 'aborted', 'emergency'] as const;

const authorityRecord = z.strictObject({
  trustDomain: z.string(),
  /** Rises with every change but the horizon's. */
  epoch: z.number(),
  /** How many generations there have been. It names the next key. */
  generations: z.number(),
  phase: z.enum(['stable', 'publishing', 'retiring']),
  /** The epoch in which this phase began. */
  phaseEpoch: z.number(),
  /** Signs. */
  current: generation,
  /** Trusted beside `current`: the coming one while publishing, the outgoing one while retiring. */
  other: generation.optional(),
  /** The phase may not end before this. */
  waitUntil: z.number(),
  /** No leaf issued from this record, or from an earlier version of it, outlives this. */
  horizon: z.number(),
  /** When the latest rotation was aborted, if it was. */
  abortedAt: z.number().optional(),
  /** Roots that were retired in good order, newest first. A machine that was off may know no other. */
  formerRoots: z.array(z.string()),
  /** The `caId`s of roots dropped in an emergency, which nothing brings back. */
  distrusted: z.array(z.string()),
  /** Keys that nothing signs with any more, and that have not been destroyed. */
  unusedKeys: z.array(keyReference),
  history: z.array(z.strictObject({ at: z.number(), event: z.enum(EVENTS) })),
});

export type KeyReference = z.output<typeof keyReference>;
export type Generation = z.output<typeof generation>;
export type AuthorityRecord = z.output<typeof authorityRecord>;
export type AuthorityEvent = (typeof EVENTS)[number];

export const AUTHORITY_KIND = 'authority';
export const AUTHORITY_NAME = 'state';
export const authorityCodec = codecOf(AUTHORITY_KIND, authorityRecord);

export function authorityRecords(store: Store): Records<AuthorityRecord> {
  return recordsOf(store, AUTHORITY_KIND, authorityRecord);
}

/** Of `roots`, leaves chain to `anchors`. When each root is trusted is settled as the generation enters the record. */
export function newGeneration(
  mode: Generation['mode'],
  roots: readonly Certificate[],
  anchors: readonly Certificate[],
  held?: Generation['held'],
): Generation {
  return {
    mode,
    roots: roots.map(({ pem, caId }) => ({ pem, caId, trustedFrom: 0 })),
    anchors: [...new Set(anchors.map(({ caId }) => caId))],
    ...(held && { held }),
    bridges: [],
  };
}

export function generationsOf({ current, other }: AuthorityRecord): Generation[] {
  return other ? [current, other] : [current];
}

/** The roots of these generations, each once. */
export function rootsOf(...generations: readonly Generation[]): Certificate[] {
  return distinct(generations.flatMap(({ roots }) => roots.flatMap(({ pem }) => readCertificates(pem))));
}

export function anchorsOf(generation: Generation): Certificate[] {
  return rootsOf(generation).filter(({ caId }) => generation.anchors.includes(caId));
}

/** When the last root that this generation can sign under expires. */
export function expiryOf(generation: Generation): number {
  return Math.max(...anchorsOf(generation).map(({ notAfter }) => notAfter));
}

export function shareAnchor(a: Generation, b: Generation): boolean {
  return a.anchors.some((anchor) => b.anchors.includes(anchor));
}
