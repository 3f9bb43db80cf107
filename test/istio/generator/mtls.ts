import { randomSelector } from './attachment.js';
import type { Choices } from './choices.js';
import { manifest } from './manifests.js';
import { PORT_NUMBERS, type Topology } from './topology.js';

// What servers accept, and what clients send.

export function randomPeerAuthentications(random: Choices, { rootNamespace, namespaces, workloads }: Topology) {
  const mode = () => ({ mode: random.pick(['STRICT', 'STRICT', 'PERMISSIVE', 'PERMISSIVE', 'DISABLE', 'UNSET']) });
  const wide = (namespace: string) => ({ namespace, spec: { mtls: random.maybe(0.9, mode) } });
  const narrow = () => {
    const workload = random.pick(workloads);
    const ports = () => Object.fromEntries(random.some(PORT_NUMBERS, 3).map((port) => [port, mode()]));
    return {
      namespace: random.chance(0.05) ? rootNamespace : workload.namespace,
      spec: {
        selector: randomSelector(random, workload),
        mtls: random.maybe(0.75, mode),
        portLevelMtls: random.maybe(0.6, ports),
      },
    };
  };
  const scopes = [rootNamespace, ...namespaces.map(({ name }) => name)].filter(() => random.chance(0.4));
  // Of two that are equally old, istiod gives an ambient pod either. So only those of different ages compete.
  const selected = ({ namespace, spec: { selector } }: ReturnType<typeof narrow>) =>
    workloads.filter(
      ({ labels, ...workload }) =>
        workload.namespace === namespace &&
        Object.entries(selector.matchLabels).every(([key, value]) => labels[key] === value),
    );
  const disjoint = random
    .times(3, 8, narrow)
    .filter((policy, index, all) =>
      all.slice(0, index).every((earlier) => !selected(earlier).some((each) => selected(policy).includes(each))),
    );
  return [...scopes.map(wide), ...disjoint].map(({ namespace, spec }, index) =>
    manifest('PeerAuthentication', { name: `peer-${String(index).padStart(2, '0')}`, namespace }, { spec }),
  );
}

export function randomDestinationRules(random: Choices, topology: Topology) {
  const { rootNamespace, trustDomain, services, workloads } = topology;
  const identity = ({ namespace, account }) => `spiffe://${trustDomain}/ns/${namespace}/sa/${account}`;
  // So that a policy without `tls` is still valid.
  const loadBalancer = { simple: 'ROUND_ROBIN' };
  return random.times(1, 6, (index) => {
    const [service, client] = [random.pick(services), random.pick(workloads)];
    const namespace = random.pick([service.namespace, service.namespace, client.namespace, rootNamespace]);
    const hosts = [service.host, service.host, service.name, `*.${service.namespace}.svc.cluster.local`, '*.local'];
    const names = () => [identity(random.pick([service.backends[0], client]))];
    const tls = () =>
      random.pick([
        { mode: 'DISABLE' },
        { mode: 'DISABLE' },
        { mode: 'ISTIO_MUTUAL' },
        { mode: 'ISTIO_MUTUAL', subjectAltNames: random.maybe(0.6, names) },
        { mode: 'SIMPLE', insecureSkipVerify: true },
      ]);
    const perPort = () =>
      random
        .some([80, 9000, 7070, 8080])
        .map((number) => ({ port: { number }, loadBalancer, tls: random.maybe(0.75, tls) }));
    const forClient = namespace === client.namespace && random.chance(0.3);
    const spec = {
      host: random.pick(hosts),
      workloadSelector: forClient ? randomSelector(random, client) : undefined,
      exportTo: forClient ? undefined : random.maybe(0.25, () => [random.pick(['.', '*', client.namespace])]),
      trafficPolicy: random.maybe(0.9, () => ({
        loadBalancer,
        tls: random.maybe(0.8, tls),
        portLevelSettings: random.maybe(0.35, perPort),
      })),
    };
    return manifest('DestinationRule', { name: `destination-${index}`, namespace }, { spec });
  });
}

/** A Sidecar that hides some namespaces from one namespace's clients. */
export function randomSidecars(random: Choices, { namespaces }: Topology) {
  if (!random.chance(0.25)) return [];
  const hosts = ['./*', `${random.pick(namespaces).name}/*`];
  const metadata = { name: 'default', namespace: random.pick(namespaces).name };
  return [manifest('Sidecar', metadata, { spec: { egress: [{ hosts }] } })];
}
