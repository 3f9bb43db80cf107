import type { Stop } from '../runtime/repeat.js';
import { TICK } from '../runtime/schedule.js';
import { type Clock, formatTime } from '../runtime/time.js';
import type { AgentContext } from './context.js';
import type { Feed } from './identity/feed.js';
import { hasExpired } from './identity/validity.js';
import type { Material, SdsSecret } from './xds/secrets.js';

/** `secret`, which has no value while its certificate is expired. Roots are served all the same. */
export function withholdExpired(secret: SdsSecret, clock: Clock): SdsSecret {
  const { feed, part } = secret;
  function get(): Material | undefined {
    const material = feed.get();
    return material && hasExpired(material, clock()) ? undefined : material;
  }
  return part === 'chain' ? { ...secret, feed: { ...feed, get } } : secret;
}

/** Keeps a problem open while the certificate in `feed` is expired, and tells open streams when that begins or ends. */
export function watchExpiry<T extends Material>(name: string, feed: Feed<T>, context: AgentContext): Stop {
  const { clock, repeat, problems } = context;
  const topic = `expiry ${name}`;
  return repeat(TICK, async () => {
    const material = feed.get();
    const [leaf] = material?.chain ?? [];
    if (!material || !leaf) return;
    const expired = hasExpired(material, clock());
    if (expired !== problems.current().has(topic)) feed.set(material);
    if (expired)
      problems.report(topic, `the certificate of ${name} expired at ${formatTime(leaf.notAfter)}; no socket serves it`);
    else problems.clear(topic);
  });
}
