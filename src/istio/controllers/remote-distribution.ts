import type { Cluster } from '../../kubernetes/cluster.js';
import type { KubernetesContext } from '../../kubernetes/context.js';
import type { Closable } from '../../kubernetes/remote-secrets.js';
import { backoff } from '../../runtime/backoff.js';
import type { Context } from '../../runtime/context.js';
import type { Stop } from '../../runtime/repeat.js';
import { SECOND } from '../../runtime/time.js';
import type { VerifierSettings } from '../../verifiers/registry.js';
import { followRemoteClusters } from '../remote-clusters.js';
import { TICK, topicOf } from './controller.js';
import { refuseForeignMesh } from './roots.js';
import type { ControllerSettings } from './settings.js';
import { type DistributionContext, distributeTrust } from './trust-distribution.js';

const LONGEST_PAUSE = 8 * SECOND;

/** Keeps the roots and the CRLs in every remote cluster. Each has its own connection and loops, so none waits for another. */
export function distributeToRemoteClusters(
  settings: ControllerSettings,
  verifiers: readonly VerifierSettings[],
  parent: DistributionContext & KubernetesContext,
): Stop {
  function open(cluster: Cluster, remoteId: string): Closable {
    let closed = false;
    const context = { ...parent, cluster, remoteId, active: () => !closed && parent.active() };
    const stop = startWhenPossible(topicOf(context), context, async () => {
      await refuseForeignMesh(cluster, settings, parent.authority, 'remote');
      return distributeTrust(settings, context).stop;
    });
    return {
      close() {
        closed = true;
        // Ends the calls that are waiting for a cluster that does not answer.
        cluster.close();
        return stop();
      },
    };
  }

  return startWhenPossible(
    'controllers.remote-clusters',
    parent,
    async () => (await followRemoteClusters(verifiers, open, parent)).close,
  );
}

/** Tries `start` until it succeeds. Until then `topic` is a problem. */
function startWhenPossible(topic: string, { repeat, problems }: Context, start: () => Promise<Stop>): Stop {
  let stopStarted: Stop | undefined;
  let [attempts, retryAt] = [0, 0];
  const stopTrying = repeat(TICK / 2, async () => {
    if (stopStarted || performance.now() < retryAt) return;
    stopStarted = await problems.watch(topic, start);
    retryAt = performance.now() + backoff(++attempts, TICK / 2, LONGEST_PAUSE);
  });
  return async () => {
    await stopTrying();
    await stopStarted?.();
    problems.forget(topic);
  };
}
