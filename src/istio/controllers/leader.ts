import type { KubernetesContext } from '../../kubernetes/context.js';
import { lazy } from '../../runtime/once.js';
import type { Stop } from '../../runtime/repeat.js';
import type { VerifierSettings } from '../../verifiers/registry.js';
import { citadelController } from './citadel-secrets.js';
import { runController, TICK } from './controller.js';
import { istiodTlsController } from './istiod-tls.js';
import type { IssuingContext } from './leaf-secret.js';
import { leaseOf } from './lease.js';
import { distributeToRemoteClusters } from './remote-distribution.js';
import { refuseForeignMesh } from './roots.js';
import type { ControllerSettings } from './settings.js';
import { type DistributionContext, distributeTrust } from './trust-distribution.js';

export interface LeaderParts
  extends Omit<DistributionContext, 'active'>,
    Pick<IssuingContext, 'pipeline'>,
    KubernetesContext {
  /** They say which other clusters there are. */
  readonly verifiers: readonly VerifierSettings[];
}

export interface Candidate {
  leading(): boolean;
  stop: Stop;
}

const LEASE = 'castellan-controllers';

/** Takes part in leader election, and runs the controllers for as long as it leads. Nothing else in the server waits for it. */
export function runLeaderElection(settings: ControllerSettings, parts: LeaderParts): Candidate {
  const { cluster, authority, repeat, problems, log } = parts;
  const lease = leaseOf(cluster, LEASE, settings.leaseDuration);
  // Once the mesh is known to be ours, an unknown root in a ConfigMap is only damage to repair.
  const meshIsOurs = lazy(() => refuseForeignMesh(cluster, settings, authority, 'own'));
  let endTerm: Stop | undefined;
  let contendAt = 0;

  async function contend(): Promise<void> {
    if (performance.now() < contendAt) return;
    contendAt = performance.now() + settings.leaseDuration / 5;
    // A replica that cannot sign may not know today's roots either, so it leaves the work to another.
    await problems.watch(
      'controllers.lease',
      authority.notReadyReason() || authority.forked() ? lease.release : lease.contend,
    );
  }

  async function stepDown(): Promise<void> {
    problems.clear('controllers');
    if (!endTerm) return;
    await endTerm();
    endTerm = undefined;
    log.info('no longer leading the controllers');
  }

  async function followLease(): Promise<void> {
    if (!lease.held()) return stepDown();
    await problems.watch('controllers', async () => {
      if (endTerm) return;
      await meshIsOurs();
      log.info('leading the controllers');
      endTerm = runControllers(settings, parts, lease.held);
    });
  }

  const loops = [repeat(TICK / 2, contend), repeat(TICK / 2, followLease)];
  return {
    leading: lease.held,
    async stop() {
      await Promise.all(loops.map((stop) => stop()));
      await stepDown();
      await problems.watch('controllers.lease', lease.release);
    },
  };
}

function runControllers(settings: ControllerSettings, parts: LeaderParts, leading: () => boolean): Stop {
  const { rootConfigMap, istiodTls, citadelSecrets } = settings;
  let ended = false;
  const active = (): boolean => !ended && leading() && !parts.authority.forked();

  const local = distributeTrust(settings, { ...parts, active });
  const stops = [local.stop];
  if (rootConfigMap.remoteClusters)
    stops.push(distributeToRemoteClusters(settings, parts.verifiers, { ...parts, active }));

  // The roots go out before any certificate that needs them.
  const issuing = { ...parts, active: () => active() && local.rootsAreOut() };
  if (istiodTls.enabled) stops.push(runController(istiodTlsController(settings, issuing), parts));
  if (citadelSecrets.enabled) stops.push(runController(citadelController(settings, issuing), parts));

  return async () => {
    ended = true;
    await Promise.all(stops.map((stop) => stop()));
  };
}
