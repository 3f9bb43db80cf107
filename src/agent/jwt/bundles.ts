import { fetchJwtBundles } from '../../client/jwt-svid.js';
import type { Svid } from '../../client/svid.js';
import { type JwtKey, jwtKeysIn } from '../../pki/jwt-key.js';
import { singleFlight } from '../../runtime/once.js';
import type { Stop } from '../../runtime/repeat.js';
import { schedule } from '../../runtime/schedule.js';
import { MINUTE, SECOND } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
import type { Enrolment } from '../identity/enrolment.js';
import { type Feed, newFeed } from '../identity/feed.js';
import { retryDelay } from '../identity/timing.js';

/** The keys that verify JWT-SVIDs, by trust domain name. One domain's never verify another's. */
export type JwtKeySets = ReadonlyMap<string, readonly JwtKey[]>;

export interface JwtBundles extends Pick<Feed<JwtKeySets>, 'get' | 'watch'> {
  /** Throws until the CA has answered once. */
  current(): Promise<JwtKeySets>;
  /** Asks the CA again for a key that is not known, since the first key and an emergency's sign as they are published. */
  find(trustDomain: string, kid: string): Promise<JwtKey | undefined>;
  readonly stop: Stop;
}

const LONGEST_INTERVAL = 5 * MINUTE;
/** Anyone can show a workload a token with a made-up key ID, and must not be able to flood the CA that way. */
const SHORTEST_INTERVAL = 5 * SECOND;

/** From the first use on, asks the CA for them as often as it says, and with each new certificate. */
export function followJwtBundles(enrolment: Enrolment, identity: Feed<Svid>, context: AgentContext): JwtBundles {
  const { clock, problems, signal } = context;
  const feed = newFeed<JwtKeySets>();
  let published: string | undefined;
  let last: { held: Svid; at: number } | undefined;
  let [interval, failures] = [0, 0];
  let polling: Stop | undefined;

  async function fetch(held: Svid): Promise<void> {
    try {
      const { bundles, refreshSeconds } = await enrolment.call(held, fetchJwtBundles);
      const sets = Object.entries(bundles).map(([name, text]) => [name, jwtKeysIn(JSON.parse(text).keys)] as const);
      if (JSON.stringify(bundles) !== published) feed.set(new Map(sets));
      published = JSON.stringify(bundles);
      interval = Math.min(refreshSeconds * SECOND || Infinity, LONGEST_INTERVAL) * (1 - Math.random() / 5);
      failures = 0;
      problems.clear('jwt-bundles');
    } catch (error) {
      if (!signal.aborted) problems.report('jwt-bundles', error);
      interval = retryDelay(++failures, held.chain[0]);
    }
    last = { held, at: clock() };
  }

  const refresh: () => Promise<number> = singleFlight(async () => {
    const held = identity.get();
    if (held) await fetch(held);
    if (!signal.aborted) polling ??= schedule(context, interval, refresh, () => identity.get() !== last?.held);
    return interval;
  });
  const refreshUnlessRecent = async (): Promise<unknown> =>
    last && Math.abs(clock() - last.at) < SHORTEST_INTERVAL ? undefined : refresh();

  async function current(): Promise<JwtKeySets> {
    if (!feed.get()) await refreshUnlessRecent();
    const sets = feed.get();
    if (sets) return sets;
    throw new Error(`the agent has no JWT keys yet: ${problems.current().get('jwt-bundles')}`);
  }

  return {
    get: feed.get,
    watch: feed.watch,
    current,
    async find(trustDomain, kid) {
      const known = async () => (await current()).get(trustDomain)?.find((key) => key.kid === kid);
      return (await known()) ?? refreshUnlessRecent().then(known);
    },
    stop: async () => polling?.(),
  };
}
