import { createLocalJWKSet, errors, type JWTVerifyGetKey } from 'jose';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import type { Refusal } from '../runtime/errors.js';
import { singleFlight } from '../runtime/once.js';
import { DAY, MINUTE, SECOND } from '../runtime/time.js';

export interface KeySet {
  /** Throws an `unavailable` refusal where an outage hides whether the key is the issuer's. */
  readonly keyFor: JWTVerifyGetKey;
  /** Fetches the keys, and throws if that fails. */
  check(): Promise<void>;
}

const REFRESH_AFTER = 10 * MINUTE;
const KEEP_FOR = DAY;
/** Anyone can name an unknown key, so that must not cost the issuer a request each time. */
const PAUSE = 5 * SECOND;

/** An issuer's signing keys. Unlike jose's remote set, it keeps the last good ones through an outage. */
export function keySet(
  issuer: string,
  download: () => Promise<string>,
  { clock, problems }: Pick<Context, 'clock' | 'problems'>,
): KeySet {
  const topic = `keys of ${issuer}`;
  let good: { readonly find: JWTVerifyGetKey; readonly at: number } | undefined;
  let last: { readonly at: number; readonly failure?: unknown } | undefined;
  const since = (event?: { readonly at: number }): number => (event ? Math.abs(clock() - event.at) : Infinity);

  async function check(): Promise<void> {
    const published = JSON.parse(await download());
    const find = createLocalJWKSet(published);
    if (published.keys.length === 0) throw new Error(`${issuer} publishes no keys`);
    good = { find, at: clock() };
  }

  const refresh = singleFlight(async () => {
    if (since(last) < PAUSE) return;
    try {
      await check();
      last = { at: clock() };
      problems.clear(topic);
    } catch (failure) {
      last = { at: clock(), failure };
      problems.report(topic, failure);
    }
  });

  const outage = (): Refusal =>
    refusal('keys_unavailable', "the issuer's keys cannot be had just now", {
      cause: last?.failure,
    });

  function usable(): JWTVerifyGetKey {
    if (good && since(good) < KEEP_FOR) return good.find;
    throw outage();
  }

  return {
    check,
    async keyFor(header, token) {
      if (since(good) >= REFRESH_AFTER) {
        const refreshed = refresh();
        // Once an outage is known, callers do not wait for each new attempt to time out.
        if (!last?.failure || since(last) >= REFRESH_AFTER || since(good) >= KEEP_FOR) await refreshed;
      }
      try {
        return await usable()(header, token);
      } catch (error) {
        if (!(error instanceof errors.JWKSNoMatchingKey)) throw error;
        await refresh();
        if (last?.failure) throw outage();
        return usable()(header, token);
      }
    },
  };
}
