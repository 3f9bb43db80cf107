import { hasStatus } from '../../kubernetes/error.js';
import type { Context } from '../../runtime/context.js';
import { explain } from '../../runtime/errors.js';
import type { Problems } from '../../runtime/problems.js';

/** Why local mode has every token of a cluster reviewed. Its callers are still served, so these are only warnings. */
export interface Fallbacks {
  note(topic: string, cause: string): void;
  /** For work that only local mode needs. A missing permission is noted here, and any other fault stays a problem. */
  readonly problems: Problems;
  warnings(): string[];
}

export function trackFallbacks(clusterId: string, { log, problems }: Pick<Context, 'log' | 'problems'>): Fallbacks {
  const warnings = new Map<string, string>();

  function note(topic: string, cause: string): void {
    const warning = `local mode falls back to TokenReview for cluster ${clusterId}: ${cause}`;
    if (!warnings.has(topic)) log.warn({ topic }, warning);
    warnings.set(topic, warning);
    problems.forget(topic);
  }

  return {
    note,
    problems: {
      ...problems,
      report: (topic, error) => (hasStatus(error, 403) ? note(topic, explain(error)) : problems.report(topic, error)),
      clear(topic) {
        if (warnings.delete(topic)) log.info({ topic }, 'recovered');
        problems.clear(topic);
      },
    },
    warnings: () => [...warnings.values()],
  };
}
