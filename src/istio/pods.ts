import type { Cluster } from '../kubernetes/cluster.js';
import { keyOf } from '../kubernetes/informer.js';
import { list, pages } from '../kubernetes/list.js';
import { apiPath, type KubernetesObject } from '../kubernetes/objects.js';

// What the pods of a mesh were started with.

interface Container {
  readonly name: string;
  readonly args?: readonly string[];
  readonly env?: readonly { readonly name: string; readonly value?: string }[];
}

interface Pod extends KubernetesObject {
  readonly spec: { readonly containers: readonly Container[]; readonly initContainers?: readonly Container[] };
  readonly status?: {
    readonly startTime?: string;
    readonly containerStatuses?: readonly {
      readonly name: string;
      readonly state?: { readonly running?: { readonly startedAt: string } };
    }[];
  };
}

export interface Istiod {
  readonly name: string;
  /** Whether its own CA is on. */
  readonly signs: boolean;
  /** Whether flags name its certificate, in which case it exits if that is not there. */
  readonly requiresCertificate: boolean;
  /** When the kubelet began to set up its volumes. */
  readonly mountedAt?: number;
  /** Absent unless it is running. */
  readonly startedAt?: number;
}

const LIVE = { fieldSelector: 'status.phase!=Succeeded,status.phase!=Failed' };
/** As Go's `strconv.ParseBool` reads it. */
const FALSE = /^(0|f|F|false|False|FALSE)$/;
const ISTIOD_SERVICE = /^(istiod(-[^.]+)?|istio-pilot)(\.[^.]+(\.svc(\..+)?)?)?$/;

const variable = ({ env }: Container, wanted: string) => env?.findLast(({ name }) => name === wanted);
const timeOf = (text?: string): number | undefined => (text ? Date.parse(text) : undefined);

export async function listIstiods(cluster: Cluster, namespace: string): Promise<Istiod[]> {
  const query = { ...LIVE, labelSelector: 'app=istiod' };
  const pods = await list<Pod>(cluster, apiPath`/api/v1/namespaces/${namespace}/pods`, { query });
  return pods.flatMap(({ metadata, spec: { containers }, status: { startTime, containerStatuses } = {} }) => {
    const istiod = containers.find(({ name }) => name === 'discovery') ?? containers[0];
    if (!istiod || metadata.deletionTimestamp) return [];
    const running = containerStatuses?.find(({ name }) => name === istiod.name)?.state?.running;
    return {
      name: metadata.name,
      signs: !FALSE.test(variable(istiod, 'ENABLE_CA_SERVER')?.value ?? ''),
      requiresCertificate: ['--tlsCertFile', '--tlsKeyFile', '--caCertFile'].every((flag) =>
        istiod.args?.some((arg) => arg.startsWith(flag)),
      ),
      mountedAt: timeOf(startTime),
      startedAt: timeOf(containerStatuses ? running?.startedAt : startTime),
    };
  });
}

/** The pods whose sidecar, gateway or ztunnel asks istiod for its certificates. istiod also goes by `otherHosts`. */
export async function podsUsingIstiod(cluster: Cluster, otherHosts: readonly string[]): Promise<string[]> {
  function usesIstiod(container: Container): boolean {
    // ztunnel's name for it is the second.
    const address = variable(container, 'CA_ADDR') ?? variable(container, 'CA_ADDRESS');
    if (!address) return container.name === 'istio-proxy';
    // A value that comes from another object is not known here.
    if (address.value === undefined) return false;
    const host = address.value.replace(/^\w+:\/\/|:\d+$|[[\]]/g, '').toLowerCase();
    return ISTIOD_SERVICE.test(host) || otherHosts.includes(host);
  }

  const found: string[] = [];
  for await (const { items } of pages<Pod>(cluster, '/api/v1/pods', { query: LIVE })) {
    const using = items.filter(({ spec }) => [...spec.containers, ...(spec.initContainers ?? [])].some(usesIstiod));
    found.push(...using.map(keyOf));
  }
  return found;
}
