import type { Context } from '../runtime/context.js';

/** What each part of the agent is given. */
export interface AgentContext extends Omit<Context, 'trustDomain'> {
  /** Aborted when the agent is asked to stop. */
  readonly signal: AbortSignal;
}
