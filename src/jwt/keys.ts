import type { CaContext } from '../ca/context.js';
import { reportLoss } from '../ca/continuity/incidents.js';
import type { AuthorityRecord } from '../ca/record.js';
import type { PublishedKeys } from '../ca/trust.js';
import { signJwt } from '../pki/jwt-key.js';
import type { Signer } from '../pki/signer.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import { lazy } from '../runtime/once.js';
import { SECOND } from '../runtime/time.js';
import { inForce, JWT_RECORD_NAME, type JwtRecord, jwtRecords, openListedKey, publishedKeys } from './record.js';
import { LONGEST_UNREAD } from './rotation.js';

/** One replica's JWT keys. */
export interface JwtKeys {
  /** Reads the record, and writes it back if the store has lost it or gone back. */
  follow(): Promise<JwtRecord | undefined>;
  published(): PublishedKeys;
  /** Whether the record was read so lately that no key that is missing here can be signing elsewhere. */
  isFresh(): boolean;
  /** Throws only a `Refusal`. */
  sign(claims: object): Promise<{ token: string; kid: string }>;
}

export function jwtKeys(context: CaContext, ca: () => AuthorityRecord): JwtKeys {
  const { store, memory, problems, clock, timing } = context;
  const records = jwtRecords(store);
  let held: JwtRecord | undefined;
  let readAt = -Infinity;
  let opened: { kid: string; signer: () => Promise<Signer> } | undefined;

  const isFresh = (): boolean =>
    Math.abs(clock() - readAt) < Math.min(LONGEST_UNREAD, Math.max(5 * SECOND, timing().minWait / 2));

  return {
    isFresh,
    published: () => publishedKeys(held, ca(), true),
    async follow() {
      // The keys in the store may be another CA's.
      if (memory.forked) return held;
      const began = clock();
      const stored = await records.get(JWT_RECORD_NAME);
      if (held && (stored?.value.sequence ?? 0) < held.sequence) {
        if (!(await records.put(JWT_RECORD_NAME, held, stored?.version))) return held;
        reportLoss(problems, 'record', "the store's record of JWT keys was missing or old, and has been written back");
      } else held = stored?.value;
      readAt = began;
      return held;
    },
    async sign(claims) {
      if (!isFresh()) throw refusal('store_unavailable', 'the CA cannot tell which JWT key is in use just now');
      const current = inForce(held, ca())?.current;
      if (!current) throw refusal('ca_not_ready', 'the CA has no JWT key just now');
      const { kid } = current;
      if (opened?.kid !== kid) opened = { kid, signer: lazy(() => openListedKey(context, current)) };
      const { signer } = opened;
      const sign = async () => signJwt(claims, kid, await signer());
      return { kid, token: await orUnavailable('signer_unavailable', 'the JWT-SVID could not be signed', sign) };
    },
  };
}
