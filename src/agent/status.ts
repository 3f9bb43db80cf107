import { z } from 'zod';
import { earliestExpiry } from '../pki/path.js';
import { formatTime } from '../runtime/time.js';
import type { AgentContext } from './context.js';
import type { RenewalProgress } from './identity/renewal.js';
import { isNotYetValid } from './identity/validity.js';
import type { SdsSecret } from './xds/secrets.js';

/** How one identity is doing: the source of `/readyz`, the metrics and `agent status`. It holds no secret. */
export const identityStatus = z.object({
  id: z.string().optional(),
  /** Its own, as `default`, and those of its gateways. `notAfter` is the earliest in the chain. */
  certificates: z.array(z.object({ secret: z.string(), serial: z.string(), notAfter: z.string() })),
  /** Only with a CA. */
  renewal: z.object({ last: z.string().optional(), next: z.string().optional(), failures: z.number() }).optional(),
  notReadyReason: z.string().optional(),
  problems: z.record(z.string(), z.string()),
});

export type IdentityStatus = z.output<typeof identityStatus>;

export function statusOf(
  { id, secrets, progress }: { id?: string; secrets: readonly SdsSecret[]; progress?: RenewalProgress },
  { clock, problems }: AgentContext,
): IdentityStatus {
  const chains = secrets.filter(({ part }) => part === 'chain');
  const time = (at?: number) => (at === undefined || at === Infinity ? undefined : formatTime(at));
  return {
    id,
    certificates: chains.flatMap(({ name, feed }) => {
      const chain = feed.get()?.chain ?? [];
      return chain[0] ? [{ secret: name, serial: chain[0].serial, notAfter: formatTime(earliestExpiry(chain)) }] : [];
    }),
    renewal: progress && { last: time(progress.last), next: time(progress.next), failures: progress.failures },
    notReadyReason: chains.map((secret) => notReadyReason(secret, clock())).find(Boolean),
    problems: Object.fromEntries(problems.current()),
  };
}

function notReadyReason({ name, feed }: SdsSecret, now: number): string | undefined {
  const material = feed.get();
  if (!material) return `${name} has no certificate yet`;
  if (earliestExpiry(material.chain) <= now) return `the certificate of ${name} has expired`;
  if (isNotYetValid(material, now)) return `the certificate of ${name} is not valid yet; check the clocks`;
  return undefined;
}
