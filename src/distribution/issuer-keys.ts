import { createHash } from 'node:crypto';
import { z } from 'zod';
import { fetchKeySet } from '../admin/access/keys.js';
import { backoff } from '../runtime/backoff.js';
import type { Context } from '../runtime/context.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { ISSUER_KEYS_KIND } from '../store/bookkeeping.js';
import { recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';
import type { Issuer } from './compile.js';

/** The JWKS of the issuers that RequestAuthentications name. A set stays until a fetch replaces it, also in the store. */
export interface IssuerKeys {
  /** Follows these, and no others. */
  follow(issuers: readonly Issuer[]): void;
  /** Starts the fetches that are due. Resolves, and never rejects, once those under way have ended. */
  refresh(): Promise<unknown>;
  /** By the issuer's `id`: the same map until any of them changes. */
  current(): ReadonlyMap<string, string>;
}

interface Followed {
  readonly issuer: Issuer;
  failures: number;
  pause: { readonly since: number; readonly length: number };
  fetching?: Promise<void>;
}

const REFRESH = 5 * MINUTE;
const record = z.strictObject({ source: z.string(), jwks: z.string() });
const topicOf = ({ id }: Issuer): string => `access keys ${id}`;

export function fetchKeysOf(issuer: Issuer): Promise<string> {
  return fetchKeySet(issuer).catch((cause: unknown) => {
    throw new Error(`${issuer.place}: cannot fetch the issuer's keys`, { cause });
  });
}

export function issuerKeys({
  store,
  clock,
  problems,
}: Pick<Context, 'clock' | 'problems'> & { readonly store: Store }): IssuerKeys {
  const records = recordsOf(store, ISSUER_KEYS_KIND, record);
  const followed = new Map<string, Followed>();
  let keys: ReadonlyMap<string, string> = new Map();

  function hold(id: string, jwks: string | undefined): void {
    if (jwks !== undefined && jwks !== keys.get(id) && followed.has(id)) keys = new Map(keys).set(id, jwks);
  }

  async function fetchAndKeep(issuer: Issuer): Promise<void> {
    const { id } = issuer;
    const name = createHash('sha256').update(id).digest('hex');
    if (!keys.has(id)) hold(id, (await records.get(name).catch(() => undefined))?.value.jwks);
    const jwks = await fetchKeysOf(issuer).catch((cause: unknown) => {
      throw keys.has(id) ? new Error('the last good keys stay in use', { cause }) : cause;
    });
    hold(id, jwks);
    await records.update(name, (stored) => (stored?.jwks === jwks ? stored : { source: id, jwks }));
  }

  async function attempt(entry: Followed): Promise<void> {
    const { issuer } = entry;
    const fetched = await problems.watch(topicOf(issuer), () => fetchAndKeep(issuer).then(() => true));
    if (!followed.has(issuer.id)) problems.forget(topicOf(issuer));
    entry.failures = fetched ? 0 : entry.failures + 1;
    entry.pause = { since: clock(), length: fetched ? REFRESH : backoff(entry.failures, 2 * SECOND, MINUTE) };
    entry.fetching = undefined;
  }

  return {
    follow(issuers) {
      const wanted = new Set(issuers.map(({ id }) => id));
      for (const [id, { issuer }] of followed)
        if (!wanted.has(id) && followed.delete(id)) problems.forget(topicOf(issuer));
      keys = new Map([...keys].filter(([id]) => wanted.has(id)));
      for (const issuer of issuers.filter(({ id }) => !followed.has(id)))
        followed.set(issuer.id, { issuer, failures: 0, pause: { since: 0, length: 0 } });
    },
    refresh() {
      for (const entry of followed.values())
        if (Math.abs(clock() - entry.pause.since) >= entry.pause.length) entry.fetching ??= attempt(entry);
      return Promise.all([...followed.values()].map(({ fetching }) => fetching));
    },
    current: () => keys,
  };
}
