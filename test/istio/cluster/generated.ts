import type { TestCluster } from '../../support/cluster.js';
import { startIstiod } from '../../support/istio.js';
import type { Manifest } from '../generator/manifests.js';
import type { RandomMesh } from '../generator/mesh.js';
import type { Topology } from '../generator/topology.js';
import { controlledObjects } from './controllers.js';
import { create, remove } from './objects.js';
import { type EnvoyNode, envoyConfigOf } from './xds.js';

export type Generated = Awaited<ReturnType<typeof generatedFor>>;
type Istiod = Awaited<ReturnType<typeof startIstiod>>;

/** Why istiod's admission webhook refuses an object, or undefined if it takes it. */
export async function refusalOf({ httpAddress }: Istiod, object: Manifest) {
  const [group, version] = object.apiVersion.split('/');
  const request = { uid: '1', operation: 'CREATE', kind: { group, version, kind: object.kind }, object };
  const body = JSON.stringify({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', request });
  const headers = { 'content-type': 'application/json' };
  const { response } = await (await fetch(`http://${httpAddress}/validate`, { method: 'POST', headers, body })).json();
  return response.allowed ? undefined : response.status.message;
}

function proxiesOf({ workloads, waypoints, ambient }: Topology): EnvoyNode[] {
  const metadata: Record<string, string> = ambient ? { ENABLE_HBONE: 'true' } : {};
  return [
    ...workloads
      .filter(({ plane }) => plane === 'sidecar')
      .map((each) => ({ ...each, type: 'sidecar' as const, metadata })),
    ...waypoints.map((each) => ({ ...each, type: 'waypoint' as const, metadata })),
  ];
}

/**
 * What istiod generates for a mesh: each Envoy's config by address, and what ztunnel is told. Each mesh gets an istiod
 * of its own, which is ready only once it has read every object.
 */
export async function generatedFor(cluster: TestCluster, { topology, manifests }: RandomMesh) {
  const objects = [...manifests.filter(({ kind }) => kind !== 'Deployment'), ...controlledObjects(topology)];
  const stored = await create(cluster, objects);
  const env = {
    PILOT_ENABLE_AMBIENT: String(topology.ambient),
    PILOT_ENABLE_GATEWAY_API_STATUS: 'false',
    PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER: 'false',
  };
  const istiod = await startIstiod({ kubeconfig: cluster.kubeconfig, env });
  try {
    for (const object of objects.filter(({ apiVersion }) => apiVersion.includes('istio.io'))) {
      const refusal = await refusalOf(istiod, object);
      if (refusal) throw new Error(`istiod refuses ${JSON.stringify(object)}: ${refusal}`);
    }
    const envoys = {};
    for (const proxy of proxiesOf(topology)) envoys[proxy.ip] = await envoyConfigOf(proxy, istiod);
    const ztunnel = await (await fetch(`http://${istiod.httpAddress}/debug/ambientz`)).json();
    return { stored, envoys, ztunnel };
  } finally {
    await istiod.stop('SIGKILL');
    await remove(cluster, objects);
  }
}
