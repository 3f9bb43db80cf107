import { parse } from 'yaml';
import { z } from 'zod';
import type { Cluster } from '../kubernetes/cluster.js';
import { type ConfigMapObject, configMapsPath } from '../kubernetes/config-maps.js';
import { hasStatus } from '../kubernetes/error.js';
import { list } from '../kubernetes/list.js';
import { apiPath, type KubernetesObject } from '../kubernetes/objects.js';

/** What one revision of Istio says, and where. */
export interface Stated {
  readonly value: string;
  readonly origin: string;
}

/** The names that a mesh goes by. A list is empty if nothing that could be read gives that name. */
export interface MeshIdentity {
  readonly trustDomains: readonly Stated[];
  readonly clusterIds: readonly Stated[];
  /** The networks that it names. A mesh of one cluster needs none. */
  readonly networks: readonly Stated[];
  /** What could not be read, and why. */
  readonly unread: readonly string[];
}

interface Container {
  readonly name: string;
  readonly args?: readonly string[];
  readonly env?: readonly { readonly name: string; readonly value?: string }[];
}

interface Deployment extends KubernetesObject {
  readonly spec: { readonly template: { readonly spec: { readonly containers: readonly Container[] } } };
}

const DEFAULT_TRUST_DOMAIN = 'cluster.local';
const DEFAULT_CLUSTER_ID = 'Kubernetes';

const name = z.coerce.string().nullish();
const meshConfig = z.object({ trustDomain: name }).nullable();
const meshNetworks = z.object({ networks: z.record(z.string(), z.unknown()).nullish() }).nullable();
const injectorValues = z
  .object({ global: z.object({ network: name, multiCluster: z.object({ clusterName: name }).nullish() }).nullish() })
  .nullable();

/** Reads istiod's namespace. Each revision has its objects there, with `-REVISION` after their names. */
export async function readMeshIdentity(cluster: Cluster, namespace: string): Promise<MeshIdentity> {
  const unread: string[] = [];
  async function permitted<T>(resource: string, listing: Promise<T[]>): Promise<T[]> {
    return listing.catch((error: unknown) => {
      if (!hasStatus(error, 403)) throw error;
      unread.push(`we may not list ${resource} in ${namespace}`);
      return [];
    });
  }
  const configMaps = await permitted('configmaps', list<ConfigMapObject>(cluster, configMapsPath(namespace)));
  const deployments = await permitted(
    'deployments',
    list<Deployment>(cluster, apiPath`/apis/apps/v1/namespaces/${namespace}/deployments`),
  );

  function read<T>(configMap: string | undefined, key: string, schema: z.ZodType<T>): T | undefined {
    const text = configMaps.find(({ metadata }) => metadata.name === configMap)?.data?.[key];
    try {
      return text === undefined ? undefined : schema.parse(parse(text, { logLevel: 'error', uniqueKeys: false }));
    } catch {
      unread.push(`"${key}" in ConfigMap ${namespace}/${configMap} is not valid`);
      return undefined;
    }
  }
  function istiodOf(suffix: string): Container | undefined {
    const { containers = [] } =
      deployments.find(({ metadata }) => metadata.name === `istiod${suffix}`)?.spec.template.spec ?? {};
    return containers.find((container) => container.name === 'discovery') ?? containers[0];
  }
  const sharedOf = (suffix: string) => variable(istiodOf(suffix), 'SHARED_MESH_CONFIG')?.value;

  function trustDomainOf(suffix: string): Stated[] {
    const own = read(`istio${suffix}`, 'mesh', meshConfig);
    if (own === undefined) return [];
    const shared = own?.trustDomain ? undefined : read(sharedOf(suffix), 'mesh', meshConfig)?.trustDomain;
    const origin = `ConfigMap ${namespace}/${shared ? sharedOf(suffix) : `istio${suffix}`}`;
    return [{ value: own?.trustDomain || shared || DEFAULT_TRUST_DOMAIN, origin }];
  }

  /** The injector's name comes first, since that is the one that sidecars send us. */
  function clusterIdOf(suffix: string): Stated[] {
    const [injector, istiod] = [`istio-sidecar-injector${suffix}`, istiodOf(suffix)];
    const values = read(injector, 'values', injectorValues);
    const injected = values?.global?.multiCluster?.clusterName;
    const own = istiod && clusterIdOfIstiod(istiod);
    if (own && !injected) return [{ value: own, origin: `Deployment ${namespace}/istiod${suffix}` }];
    return values === undefined
      ? []
      : [{ value: injected || DEFAULT_CLUSTER_ID, origin: `ConfigMap ${namespace}/${injector}` }];
  }

  function networksOf(suffix: string): Stated[] {
    const [mesh, injector] = [`istio${suffix}`, `istio-sidecar-injector${suffix}`];
    const listed = Object.keys(read(mesh, 'meshNetworks', meshNetworks)?.networks ?? {});
    const own = read(injector, 'values', injectorValues)?.global?.network;
    const values = own ? [own] : listed;
    return values.map((value) => ({ value, origin: `ConfigMap ${namespace}/${own ? injector : mesh}` }));
  }

  const istiods = suffixes(deployments, 'istiod');
  const revisions = suffixes(configMaps, 'istio').filter(
    (suffix) => !istiods.some((other) => sharedOf(other) === `istio${suffix}`),
  );
  const injectors = suffixes(configMaps, 'istio-sidecar-injector');
  return {
    trustDomains: revisions.flatMap(trustDomainOf),
    clusterIds: [...new Set([...injectors, ...istiods])].flatMap(clusterIdOf),
    networks: revisions.flatMap(networksOf),
    unread: [...new Set(unread)],
  };
}

/** What follows `base` in each name that is `base` or `base-REVISION`. */
function suffixes(objects: readonly KubernetesObject[], base: string): string[] {
  const names = objects.map(({ metadata }) => metadata.name);
  return names.filter((found) => `${found}-`.startsWith(`${base}-`)).map((found) => found.slice(base.length));
}

const variable = (container: Container | undefined, wanted: string) =>
  container?.env?.findLast((entry) => entry.name === wanted);

/** Undefined if the variable takes its value from another object. */
function clusterIdOfIstiod(istiod: Container): string | undefined {
  const flag = /(?:^| )--clusterID[= ](\S+)/.exec(istiod.args?.join(' ') ?? '')?.[1];
  return flag ?? (variable(istiod, 'CLUSTER_ID') ?? { value: DEFAULT_CLUSTER_ID }).value;
}
