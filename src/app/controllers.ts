import type { Pipeline } from '../issuance/pipeline.js';
import { anyController } from '../istio/controllers/settings.js';
import type { Services } from './services.js';

/** Starts the Kubernetes controllers, if any is enabled. */
export async function startControllers(
  { core, authority, metrics, cleanup }: Services,
  { pipeline, crls }: { readonly pipeline: Pipeline; crls(): string | undefined },
): Promise<void> {
  const { controllers: settings, verifiers } = core.config;
  if (!anyController(settings)) return;

  const { runLeaderElection } = await import('../istio/controllers/leader.js');
  const cluster = await core.kubernetes();
  const { leading, stop } = runLeaderElection(settings, { ...core, cluster, authority, pipeline, crls, verifiers });
  cleanup.add(stop);
  metrics.gauge('castellan_controllers_leader', '1 while this replica holds the Lease.', () => [[Number(leading())]]);
}
