import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { Certificate } from '../pki/certificate.js';
import { formatJoinToken, type JoinToken, newJoinToken } from '../protocol/join-token.js';
import { spiffeId } from '../runtime/settings.js';
import { codecOf, type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';
import { deleteWhere } from '../store/sweep.js';
import { type Attributes, attributeRecords } from './attributes.js';

export const MAX_TOKEN_USES = 1000;

const storedToken = z.strictObject({
  id: spiffeId,
  /** Of the whole token. The secret itself is not kept. */
  sha256: z.string(),
  pins: z.array(z.string()),
  createdAt: z.number(),
  expiresAt: z.number(),
  uses: z.number(),
  /** The hash of each key that has spent a use. */
  spentBy: z.array(z.string()),
  revoked: z.boolean(),
});

export type StoredToken = z.output<typeof storedToken>;

export const JOIN_TOKEN_KIND = 'join-token';
export const joinTokenCodec = codecOf(JOIN_TOKEN_KIND, storedToken);

export function joinTokens(store: Store): Records<StoredToken> {
  return recordsOf(store, JOIN_TOKEN_KIND, storedToken);
}

export function digestOf(token: JoinToken): string {
  return createHash('sha256').update(formatJoinToken(token)).digest('hex');
}

/** The roots of this moment, those retired in good order, and the `caId`s of those dropped in an emergency. */
export interface KnownRoots {
  readonly roots: readonly Certificate[];
  readonly formerRoots: readonly Certificate[];
  readonly distrusted?: readonly string[];
}

/**
 * Whoever stole a root can pose as the CA to a token that pins it, or an earlier root that cross-signed it, and may
 * have been sent the secret. An emergency forgets those earlier roots.
 */
export function isExposed({ pins }: StoredToken, trust: KnownRoots): boolean {
  const { roots, formerRoots, distrusted = [] } = trust;
  const known = [...roots, ...formerRoots].some(({ caId }) => pins.includes(caId));
  return distrusted.length > 0 && (!known || pins.some((pin) => distrusted.includes(pin)));
}

export function stateOf(token: StoredToken, now: number): 'revoked' | 'spent' | 'expired' | 'open' {
  if (token.revoked) return 'revoked';
  if (token.spentBy.length >= token.uses) return 'spent';
  return now >= token.expiresAt ? 'expired' : 'open';
}

/** Stores a new token and gives its text, which cannot be had again. */
export async function createJoinToken(
  store: Store,
  terms: Pick<StoredToken, 'id' | 'pins' | 'createdAt' | 'expiresAt' | 'uses'>,
  attributes: Attributes = {},
): Promise<string> {
  const token = newJoinToken(terms.pins);
  // First, so that the token never exists without them.
  if (Object.keys(attributes).length > 0)
    await attributeRecords(store).update(token.name, () => ({ attributes, expiresAt: terms.expiresAt }));
  const stored = await joinTokens(store).put(token.name, {
    ...terms,
    sha256: digestOf(token),
    spentBy: [],
    revoked: false,
  });
  return stored ? formatJoinToken(token) : createJoinToken(store, terms, attributes);
}

/** Deletes the tokens that expired before `time`. */
export async function pruneJoinTokens(store: Store, time: number): Promise<void> {
  await deleteWhere(joinTokens(store), ({ expiresAt }) => expiresAt < time);
  await deleteWhere(attributeRecords(store), ({ expiresAt }) => expiresAt < time);
}
