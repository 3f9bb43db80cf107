import type { Authority } from '../../ca/authority.js';
import type { Trust } from '../../ca/trust.js';
import type { Stop } from '../../runtime/repeat.js';
import { trustBundleController } from './cluster-trust-bundle.js';
import { configMapController, type Publication } from './config-maps.js';
import { type Controller, type ControllerContext, runController } from './controller.js';
import { rootPublication } from './roots.js';
import type { ControllerSettings } from './settings.js';

export interface DistributionContext extends ControllerContext {
  readonly authority: Authority;
  /** The CRLs as PEM: empty once they are withdrawn, undefined if there never were any. */
  crls(): string | undefined;
}

export interface Distribution {
  /** Whether today's roots have been offered to every object that holds them. */
  rootsAreOut(): boolean;
  stop: Stop;
}

/** Keeps the roots and the CRLs in one cluster. */
export function distributeTrust(settings: ControllerSettings, context: DistributionContext): Distribution {
  const { rootConfigMap, clusterTrustBundle } = settings;
  const { authority, active } = context;
  const stops: Stop[] = [];
  const offered = new Map<Controller, Trust | undefined>();

  function runForRoots(controller: Controller): void {
    offered.set(controller, undefined);
    async function sync(): Promise<void> {
      const { trust } = authority.view();
      await controller.sync().finally(() => active() && offered.set(controller, trust));
    }
    stops.push(runController({ ...controller, sync }, context));
  }

  if (rootConfigMap.enabled) {
    const publish = (publication: Publication): Controller =>
      configMapController(publication, rootConfigMap.namespaceSelector, context);
    runForRoots(publish(rootPublication(rootConfigMap.name, authority)));
    // A sidecar looks for the file only when it sends Envoy its roots, so it must be there before the first CRL.
    stops.push(runController(publish({ name: rootConfigMap.crlName, key: 'ca-crl.pem', text: context.crls }), context));
  }
  if (clusterTrustBundle.enabled) runForRoots(trustBundleController(clusterTrustBundle.name, authority, context));

  return {
    rootsAreOut: () => [...offered.values()].every((trust) => trust === authority.view().trust),
    stop: async () => void (await Promise.all(stops.map((stop) => stop()))),
  };
}
