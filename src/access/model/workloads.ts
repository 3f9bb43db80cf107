import { isIP } from 'node:net';
import { groupBy } from '../collections.js';
import { istioObject, type Labels } from '../schemas/common.js';
import { CONTROLLER_KINDS } from '../schemas/kinds.js';
import * as kubernetes from '../schemas/kubernetes.js';
import { type WorkloadEntrySpec, workloadEntry, workloadGroup } from '../schemas/networking.js';
import { dataplaneOf, labelsAfterInjection, type Pod } from './dataplane.js';
import { formatLabels, TLS_MODE } from './labels.js';
import type { Resource, Workload } from './mesh.js';
import { type Input, parseAll } from './resources.js';

const CONTROLLER_GROUPS = /^(|apps|batch|extensions|argoproj\.io|apps\.openshift\.io|apps\.kruise\.io)$/;

/** On a WorkloadEntry: the ID of a machine that has no namespace and account. */
const SPIFFE_ID = 'castellan.io/spiffe-id';

export function identityOf(trustDomain: string, namespace: string, serviceAccount: string): string {
  return `spiffe://${trustDomain}/ns/${namespace}/sa/${serviceAccount}`;
}

/** Pods go by the name of their controller, and stand in for its template, since they are what really runs. */
export function readWorkloads(
  input: Input,
  namespaces: ReadonlyMap<string, Resource>,
  trustDomain: string,
): Workload[] {
  function workloadOf(resource: Resource, name: string, pod: Omit<Pod, 'namespace'>, address?: string): Workload {
    const { namespace } = resource;
    const { dataplane, assumed } = dataplaneOf({ ...pod, namespace }, namespaces.get(namespace));
    const serviceAccount = pod.spec.serviceAccountName || pod.spec.serviceAccount || 'default';
    const ports = [...pod.spec.containers, ...pod.spec.initContainers]
      .filter(({ name }) => name !== 'istio-proxy' || dataplane === 'gateway')
      .flatMap(({ ports }) => ports.filter(({ protocol }) => protocol === 'TCP'))
      .map(({ containerPort, name }) => ({ number: containerPort, name }));
    return {
      id: `${namespace}/${name}`,
      resource,
      namespace,
      labels: labelsAfterInjection(pod.labels, name, dataplane),
      annotations: pod.annotations,
      serviceAccount,
      identity: identityOf(trustDomain, namespace, serviceAccount),
      dataplane,
      assumed,
      addresses: address ? [address] : [],
      ports,
    };
  }

  const controllers = parseAll(input, CONTROLLER_GROUPS, CONTROLLER_KINDS, kubernetes.controller);
  const owners = new Map(controllers.map(([resource]) => [resource.id, resource.owner]));
  function controllerName({ name, namespace, owner, labels }: Resource): string {
    if (!owner || !(CONTROLLER_KINDS as readonly string[]).includes(owner.kind)) return name;
    const suffix = `-${labels['pod-template-hash']}`;
    const above = owners.get(`${owner.kind}/${namespace}/${owner.name}`);
    if (above && (owner.kind === 'ReplicaSet' || owner.kind === 'Job')) return above.name;
    return owner.name.endsWith(suffix) ? owner.name.slice(0, -suffix.length) : owner.name;
  }

  const pods = parseAll(input, '', ['Pod'], kubernetes.pod)
    .filter(([, { status }]) => status.phase !== 'Succeeded' && status.phase !== 'Failed')
    .map(([resource, { spec, status }]) => {
      const pod = { ...resource, spec, running: status.containerStatuses.length > 0 };
      return workloadOf(resource, controllerName(resource), pod, status.podIP);
    });
  const havePods = new Set(pods.filter(({ resource }) => resource?.owner).map(({ id }) => id));
  const given = new Set(controllers.map(([{ kind, namespace, name }]) => `${kind}/${namespace}/${name}`));
  const templates = controllers.flatMap(([resource, { spec }]) => {
    const { owner, namespace, name } = resource;
    const template = spec.template ?? spec.jobTemplate?.spec.template;
    const isCovered = havePods.has(`${namespace}/${name}`) || given.has(`${owner?.kind}/${namespace}/${owner?.name}`);
    if (!template || isCovered) return [];
    return workloadOf(resource, name, { ...template.metadata, spec: template.spec, running: false });
  });
  return [...templates, ...mergeReplicas(pods), ...readMachines(input, trustDomain)];
}

function mergeReplicas(pods: readonly Workload[]): Workload[] {
  const replicas = groupBy(pods, ({ id, identity, dataplane, labels }) =>
    [id, identity, dataplane, formatLabels(labels)].join(' '),
  );
  return [...replicas.values()].map((alike) => ({
    ...(alike[0] as Workload),
    addresses: alike.flatMap(({ addresses }) => addresses),
  }));
}

function readMachines(input: Input, trustDomain: string): Workload[] {
  const entries = parseAll(input, 'networking.istio.io', ['WorkloadEntry'], istioObject(workloadEntry)).filter(
    ([resource, { spec }]) => isWellNamed(input, resource, spec),
  );
  const groups = parseAll(input, 'networking.istio.io', ['WorkloadGroup'], istioObject(workloadGroup));
  return [
    ...entries.map(([resource, { spec }]) => machineOf(resource, resource.name, spec, resource.labels, trustDomain)),
    ...groups.map(([resource, { spec }]) => {
      const template = { ...spec.template, serviceAccount: spec.template.serviceAccount || 'default' };
      return machineOf(resource, resource.name, template, spec.metadata.labels, trustDomain);
    }),
  ];
}

/** An ID with a namespace in it would let one namespace's WorkloadEntry speak for another's workloads. */
function isWellNamed({ problems }: Input, resource: Resource, { serviceAccount }: WorkloadEntrySpec): boolean {
  const id = resource.annotations[SPIFFE_ID];
  if (id === undefined || (/^spiffe:\/\/[a-z0-9._-]+(\/[\w.-]+)+$/.test(id) && !id.includes('/ns/') && !serviceAccount))
    return true;
  const message = `${SPIFFE_ID} must be a SPIFFE ID without /ns/, as spiffe://cluster.local/vm/web-1, in place of serviceAccount`;
  problems.push({ type: 'invalid', resource, path: ['metadata', 'annotations', SPIFFE_ID], message });
  return false;
}

/** Istio takes a WorkloadEntry to have a sidecar if it has a service account, unless its tlsMode label says otherwise. */
export function machineOf(
  resource: Resource,
  name: string,
  spec: WorkloadEntrySpec,
  moreLabels: Labels,
  trustDomain: string,
): Workload {
  const { namespace, annotations } = resource;
  const labels = { ...spec.labels, ...moreLabels };
  const named = resource.kind === 'WorkloadEntry' ? annotations[SPIFFE_ID] : undefined;
  const hasSidecar = (labels[TLS_MODE] ?? ((named || spec.serviceAccount) && 'istio')) === 'istio';
  const serviceAccount = spec.serviceAccount || 'default';
  return {
    id: `${namespace}/${name}`,
    resource,
    namespace,
    labels: hasSidecar ? { ...labels, [TLS_MODE]: 'istio' } : labels,
    annotations,
    serviceAccount,
    identity: named ?? identityOf(trustDomain, namespace, serviceAccount),
    dataplane: hasSidecar ? 'sidecar' : 'none',
    addresses: spec.address && isIP(spec.address) ? [spec.address] : [],
    hostname: spec.address && !isIP(spec.address) && /^[\w.-]+$/.test(spec.address) ? spec.address : undefined,
    ports: Object.entries(spec.ports).map(([name, number]) => ({ name, number })),
    isEntry: true,
  };
}

/** A caller that is not in the input: one with a sidecar and this SPIFFE ID. */
export function supposedCaller(identity: string, labels: Labels = {}): Workload {
  const [, namespace = '', serviceAccount = ''] = /\/ns\/([^/]+)\/sa\/([^/]+)/.exec(identity) ?? [];
  const nothing = { annotations: {}, addresses: [], ports: [] };
  return { id: identity, namespace, labels, serviceAccount, identity, dataplane: 'sidecar', ...nothing };
}

/** Any caller without a proxy. */
export const OUTSIDE: Workload = { ...supposedCaller(''), id: 'outside', dataplane: 'none' };
