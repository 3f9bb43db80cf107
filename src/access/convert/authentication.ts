import { groupBy, unique } from '../collections.js';
import { formatLabels } from '../model/labels.js';
import type { Converted, Resource, Service, ServicePort } from '../model/mesh.js';
import { parseAll } from '../model/resources.js';
import { targetPortOf } from '../model/services.js';
import type { MtlsMode } from '../schemas/authentication.js';
import { authenticationPolicy, type OldPolicy } from '../schemas/old-kinds.js';
import { type Context, selectingServices, selectorOf } from './context.js';
import { convertOrigins, type TokenScope } from './origins.js';

interface Old {
  readonly resource: Resource;
  readonly spec: OldPolicy;
}

/** A Policy's hold on a Service: on the given ports, or else on all. */
interface Targeted extends Old {
  readonly service: Service;
  readonly ports?: readonly ServicePort[];
}

/** Of Policy and MeshPolicy, the narrowest won whole: a port's, a Service's, the namespace's, the mesh's. */
export function convertAuthentication(context: Context): Converted[] {
  const policies = parseAll(
    context.input,
    'authentication.istio.io',
    ['Policy', 'MeshPolicy'],
    authenticationPolicy,
  ).map(([resource, { spec }]): Old => ({ resource, spec }));
  if (policies.length === 0) return [];
  const services = selectingServices(context);
  const targeted = policies.flatMap((policy) => targetsOf(context, services, policy));
  const wide = policies.filter(({ resource, spec }) => {
    if (spec.targets.length > 0) return false;
    if (resource.name !== 'default')
      context.notes.push({
        type: 'changed',
        resource,
        message: 'it has no targets and is not named default, so Istio ignored it; it is left out',
      });
    return resource.name === 'default';
  });
  for (const policy of policies) noteDifferences(context, policy, wide);

  const namespaceOf = ({ resource }: Old): string => resource.namespace || context.config.rootNamespace;
  const byService = groupBy(targeted, ({ service }) => service);
  function winnerOn(service: Service, port: ServicePort): Resource | undefined {
    const own = byService.get(service) ?? [];
    const winner =
      own.find(({ ports }) => ports?.includes(port)) ??
      own.find(({ ports }) => !ports) ??
      wide.find(({ resource }) => resource.namespace === service.namespace) ??
      wide.find(({ resource }) => resource.kind === 'MeshPolicy');
    return winner?.resource;
  }

  /** Current policies add up, so a token rule can stay as wide as it was only if nothing overrode it and no port is TCP. */
  function tokenScopes(policy: Old): TokenScope[] {
    const { resource } = policy;
    const inReach = services.filter(({ namespace }) => !resource.namespace || namespace === resource.namespace);
    const applies = (service: Service, port: ServicePort): boolean =>
      winnerOn(service, port) === resource && port.protocol !== 'tcp';
    const isOverridden = resource.kind === 'MeshPolicy' && wide.length > 1;
    if (
      wide.includes(policy) &&
      !isOverridden &&
      inReach.every((service) => service.ports.every((port) => applies(service, port)))
    )
      return [{ namespace: namespaceOf(policy), name: resource.name, selector: {}, ports: [] }];
    if (wide.includes(policy))
      context.notes.push({
        type: inReach.length > 0 ? 'changed' : 'lost',
        resource,
        perService: true,
        message:
          'some ports in its reach are TCP or have a narrower policy, so its token rules are written for each Service in the input, and will not cover new ones',
      });
    return inReach.flatMap((service) => {
      const ports = service.ports
        .filter((port) => applies(service, port))
        .flatMap((port) => workloadPorts(context, resource, service, port));
      return ports.length > 0
        ? {
            namespace: service.namespace,
            name: `${resource.name}-${service.resource.name}`,
            selector: service.selector,
            ports,
          }
        : [];
    });
  }

  return [
    ...wide.map((policy): Converted => {
      const { resource } = policy;
      return {
        from: { resource },
        kind: 'PeerAuthentication',
        namespace: namespaceOf(policy),
        name: 'default',
        spec: { mtls: { mode: modeOf(policy) } },
      };
    }),
    // Only one PeerAuthentication counts for a workload, so all that concern the same pods become one.
    ...[...groupBy(targeted, ({ service }) => `${service.namespace} ${formatLabels(service.selector)}`).values()].map(
      (group) => peerAuthenticationOf(context, group),
    ),
    ...policies
      .filter(({ spec }) => spec.origins.length > 0)
      .flatMap((policy) => convertOrigins(context, policy.resource, policy.spec, tokenScopes(policy))),
  ];
}

function targetsOf({ notes }: Context, services: readonly Service[], policy: Old): Targeted[] {
  const { resource, spec } = policy;
  return spec.targets.flatMap((target, index): Targeted[] => {
    const path = ['spec', 'targets', index];
    const service = services.find(({ id }) => id === `${resource.namespace}/${target.name}`);
    if (!service) {
      const message = `the Service ${target.name} is not in the input, or selects no pods, so there is no selector to write; add it to the input`;
      notes.push({ type: 'lost', resource, path, message, scope: [] });
      return [];
    }
    const ports = service.ports.filter((port) =>
      target.ports.some(({ number, name }) => number === port.number || name === port.name),
    );
    if (ports.length < target.ports.length)
      notes.push({
        type: 'changed',
        resource,
        path,
        message: `it names a port that the Service ${target.name} lacks, which is left out`,
      });
    if (target.ports.length === 0) return [{ ...policy, service }];
    return ports.length > 0 ? [{ ...policy, service, ports }] : [];
  });
}

function workloadPorts({ notes }: Context, resource: Resource, service: Service, port: ServicePort): number[] {
  const ports =
    typeof port.target === 'number'
      ? [port.target]
      : service.workloads.flatMap((workload) => targetPortOf(port, workload) ?? []);
  const message = `no workload in the input gives a number for the port ${port.target} of ${service.resource.id}; add its workloads`;
  if (ports.length === 0) notes.push({ type: 'lost', resource, message, scope: [service] });
  return unique(ports);
}

function modeOf({ spec }: Old): MtlsMode {
  const mode = spec.peers.find(({ mtls }) => mtls)?.mtls?.mode;
  return mode ?? 'DISABLE';
}

function peerAuthenticationOf(context: Context, group: readonly Targeted[]): Converted {
  const { resource, service } = group[0] as Targeted;
  const whole = group.filter(({ ports }) => !ports);
  const mode = whole[0] && modeOf(whole[0]);
  // Services that share pods may have had different modes, which their ports now keep apart.
  const exceptions = [
    ...whole.filter((each) => modeOf(each) !== mode && each.service !== whole[0]?.service),
    ...group.filter(({ ports }) => ports),
  ].flatMap((each) =>
    (each.ports ?? each.service.ports)
      .flatMap((port) => workloadPorts(context, each.resource, each.service, port))
      .map((port) => [port, { mode: modeOf(each) }] as const),
  );
  const others = unique(
    service.workloads.flatMap((workload) => context.services.filter((other) => other.workloads.includes(workload))),
  );
  const sharing = others.find((other) => !group.some((each) => each.service === other));
  if (sharing && mode) {
    const message = `${sharing.resource.id} shares pods with ${service.resource.id}, and a PeerAuthentication applies to pods, so it is affected too`;
    context.notes.push({ type: 'changed', resource, message });
  }
  const portLevelMtls = exceptions.length > 0 ? Object.fromEntries(exceptions) : undefined;
  const spec = { selector: selectorOf(service.selector), mtls: mode && { mode }, portLevelMtls };
  return { from: { resource }, kind: 'PeerAuthentication', namespace: service.namespace, name: resource.name, spec };
}

function noteDifferences({ notes, services }: Context, { resource, spec }: Old, wide: readonly Old[]): void {
  const targets = services.filter(({ id }) => spec.targets.some(({ name }) => id === `${resource.namespace}/${name}`));
  const scope = spec.targets.length > 0 ? targets : undefined;
  const lost = (message: string, ...path: string[]): number =>
    notes.push({ type: 'lost', resource, path: ['spec', ...path], message, scope });
  if (spec.peerIsOptional)
    lost('peerIsOptional has no equivalent; the nearest is the mode PERMISSIVE', 'peerIsOptional');
  if (spec.peers.some(({ mtls }) => mtls?.allowTls))
    lost('allowTls has no equivalent; the nearest is the mode PERMISSIVE', 'peers');
  if (spec.peers.some(({ jwt }) => jwt))
    lost('a token cannot stand for a peer any more; use a RequestAuthentication and requestPrincipals', 'peers');
  if (!wide.some((each) => each.resource.kind === 'MeshPolicy' || each.resource.namespace === resource.namespace))
    notes.push({
      type: 'changed',
      resource,
      message: 'Services that no policy covered took only plaintext, and are now PERMISSIVE',
    });
}
