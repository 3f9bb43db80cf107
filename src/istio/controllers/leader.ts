import type { Authority } from '../../ca/authority.js';
import type { Trust } from '../../ca/trust.js';
import { newCleanup } from '../../runtime/cleanup.js';
import { lazy } from '../../runtime/once.js';
import type { Stop } from '../../runtime/repeat.js';
import { SECOND } from '../../runtime/time.js';
import { citadelController } from './citadel-secrets.js';
import { configMapController, type Publication } from './config-maps.js';
import type { Controller } from './controller.js';
import { istiodTlsController } from './istiod-tls.js';
import type { IssuingContext } from './leaf-secret.js';
import { leaseOf } from './lease.js';
import { refuseForeignMesh, rootPublication } from './roots.js';
import type { ControllerSettings } from './settings.js';

export interface LeaderParts extends Omit<IssuingContext, 'active'> {
  readonly authority: Authority;
  /** The CRLs as PEM: empty once they are withdrawn, undefined if there never were any. */
  crls(): string | undefined;
}

export interface Candidate {
  leading(): boolean;
  stop: Stop;
}

const LEASE = 'castellan-controllers';
const TICK = SECOND / 2;

/** Takes part in leader election, and runs the controllers for as long as it leads. Nothing else in the server waits for it. */
export function runLeaderElection(settings: ControllerSettings, parts: LeaderParts): Candidate {
  const { cluster, authority, repeat, problems, log } = parts;
  const lease = leaseOf(cluster, LEASE, settings.leaseDuration);
  // Once the mesh is known to be ours, an unknown root in a ConfigMap is only damage to repair.
  const meshIsOurs = lazy(() => refuseForeignMesh(cluster, settings, authority));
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

/** Each has a loop of its own, so that a long backfill of Secrets keeps no new namespace waiting for its roots. */
function runControllers(settings: ControllerSettings, parts: LeaderParts, leading: () => boolean): Stop {
  const { rootConfigMap, istiodTls, citadelSecrets } = settings;
  const { authority, repeat, problems } = parts;
  const cleanup = newCleanup();
  let ended = false;
  const active = (): boolean => !ended && leading() && !authority.forked();
  /** The latest roots that every namespace has been offered. */
  let published: Trust | undefined;

  function run({ topic, sync, stop }: Controller, done?: (trust: Trust) => void): void {
    const stopLoop = repeat(TICK, async () => {
      const { trust } = authority.view();
      await problems.watch(topic, sync);
      if (active()) done?.(trust);
    });
    cleanup.add(async () => {
      await Promise.all([stopLoop(), stop()]);
      problems.forget(topic);
    });
  }

  const publish = (publication: Publication): Controller =>
    configMapController(publication, rootConfigMap.namespaceSelector, { ...parts, active });
  if (rootConfigMap.enabled) {
    run(publish(rootPublication(rootConfigMap.name, authority)), (trust) => {
      published = trust;
    });
    // A sidecar looks for the file only when it sends Envoy its roots, so it must be there before the first CRL.
    run(publish({ name: rootConfigMap.crlName, key: 'ca-crl.pem', text: parts.crls }));
  }

  // The roots go out before any certificate that needs them.
  const rootsAreOut = (): boolean => !rootConfigMap.enabled || published === authority.view().trust;
  const issuing = { ...parts, active: () => active() && rootsAreOut() };
  if (istiodTls.enabled) run(istiodTlsController(settings, issuing));
  if (citadelSecrets.enabled) run(citadelController(settings, issuing));

  return () => {
    ended = true;
    return cleanup.run();
  };
}
