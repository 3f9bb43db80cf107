import type { Authority } from '../ca/authority.js';
import type { Cleanup } from '../runtime/cleanup.js';
import type { Metrics } from '../server/metrics.js';
import type { Core } from './core.js';

/** What each part of a running server is given. */
export interface Services {
  readonly core: Core;
  readonly authority: Authority;
  readonly metrics: Metrics;
  readonly cleanup: Cleanup;
  /** Runs `task` every `interval` until the CA stops. While it fails, `topic` is reported as a problem. */
  every(interval: number, topic: string, task: () => Promise<unknown>): void;
}
