import { formatAddress } from '../runtime/address.js';
import { building } from '../runtime/cleanup.js';
import { UsageError } from '../runtime/errors.js';
import { type Log, withFields } from '../runtime/log.js';
import { repeat, type Scheduler } from '../runtime/repeat.js';
import type { Clock } from '../runtime/time.js';
import { startHttp } from '../server/http.js';
import { type RunningAgent, startAgent } from './agent.js';
import { identitiesOf } from './identity-settings.js';
import { pagesOfSeveral } from './pages.js';
import type { AgentSettings } from './settings.js';

export type RunningIdentities = Pick<RunningAgent, 'httpAddress' | 'refused' | 'reread' | 'stop'>;

/** Runs an agent for each of `identities`, or the one that the settings describe. They share only the HTTP listener. */
export function startIdentities(
  settings: AgentSettings,
  log: Log,
  clock: Clock = Date.now,
  scheduler: Scheduler = repeat,
): Promise<RunningIdentities> {
  if (!settings.identities) return startAgent(settings, log, clock, scheduler);
  return building(async (cleanup) => {
    const agents = new Map<string, RunningAgent>();
    for (const [name, own] of identitiesOf(settings)) {
      const agent = await startAgent(own, withFields(log, { identity: name }), clock, scheduler).catch((cause) => {
        throw new (cause instanceof UsageError ? UsageError : Error)(`identities.${name}`, { cause });
      });
      cleanup.add(agent.stop);
      agents.set(name, agent);
    }
    const http = settings.http && (await startHttp(settings.http.listen, pagesOfSeveral(agents), log));
    if (http) cleanup.add(http.close);
    return {
      httpAddress: http && formatAddress(http.address),
      refused: allRefused([...agents.values()]),
      reread() {
        for (const agent of agents.values()) agent.reread();
      },
      stop: cleanup.run,
    };
  });
}

/** One bad token must not take the other identities down. One that was refused may have enrolled since. */
async function allRefused(agents: readonly RunningAgent[]): Promise<unknown> {
  const causes = await Promise.all(agents.map(({ refused }) => refused));
  return agents.some(({ identity }) => identity.get()) ? new Promise(() => {}) : new AggregateError(causes);
}
