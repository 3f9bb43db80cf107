import { unique } from '../collections.js';
import { destinationRulesFor } from '../evaluate/destination-rules.js';
import type { Mesh, Place, Service, Workload } from '../model/mesh.js';
import { bindingsOf, targetPortOf } from '../model/services.js';
import { OUTSIDE } from '../model/workloads.js';
import { addressOf, callMeantBy, callTo } from '../survey/calls.js';
import { declaredPortsOf, portsUnder } from '../survey/ports.js';
import { allValues, workloadsUnder } from '../survey/reach.js';
import { type Check, type Observation, placeOf } from './check.js';

export const wrongPort: Check = {
  code: 'wrong-port',
  title: "A Service's port is given where the workload's is meant, or the other way round",
  *run(mesh) {
    for (const policy of mesh.peerAuthentications)
      for (const port of policy.ports.keys()) {
        const workloads = workloadsUnder(mesh, mesh.peerAuthentications, policy);
        yield* atWorkloads(
          mesh,
          { resource: policy.resource, path: ['spec', 'portLevelMtls', port] },
          port,
          [...policy.ports.keys()],
          workloads,
        );
      }

    for (const written of allValues(mesh, ({ key }) => key === 'destination.port')) {
      const { policy, rule, term, value } = written;
      const [port, listed] = [Number(value), term.values.map(Number)];
      const call: Observation['call'] = () => callMeantBy(mesh, policy, rule, term);
      const workloads = workloadsUnder(mesh, mesh.authorizationPolicies, policy);
      if (!workloads.some(({ dataplane }) => dataplane === 'waypoint')) {
        for (const found of atWorkloads(mesh, placeOf(written), port, listed, workloads)) yield { ...found, call };
        continue;
      }
      const targets = portsUnder(mesh, policy).flatMap(({ target }) => ('service' in target ? target : []));
      const meant = targets.find(
        ({ servicePort }) => servicePort.target === port && !listed.includes(servicePort.number),
      );
      if (!meant || targets.some(({ servicePort }) => servicePort.number === port)) continue;
      yield {
        ...forServicePort(placeOf(written), port, meant.service, meant.servicePort.number, 'a waypoint sees'),
        call,
      };
    }

    for (const service of mesh.services)
      for (const { resource, trafficPolicy } of destinationRulesFor(mesh, service).filter(
        ({ host }) => host === service.host,
      )) {
        const listed = trafficPolicy?.portLevelSettings.map(({ port, tls }) => tls && port?.number) ?? [];
        for (const [index, port] of listed.entries()) {
          const meant = service.ports.find(
            (each) =>
              each.target === port || service.workloads.some((workload) => targetPortOf(each, workload) === port),
          );
          if (!port || !meant || listed.includes(meant.number) || service.ports.some(({ number }) => number === port))
            continue;
          const place = { resource, path: ['spec', 'trafficPolicy', 'portLevelSettings', index] };
          const call: Observation['call'] = () => callTo(mesh, service, meant.number);
          yield { ...forServicePort(place, port, service, meant.number, 'a DestinationRule takes'), call };
        }
      }
  },
};

function forServicePort(place: Place, port: number, { resource }: Service, meant: number, reader: string): Observation {
  return {
    severity: 'warning',
    place,
    message: `${place.resource.id} names port ${port}, a target port of ${resource.id}, but ${reader} the Service's own port`,
    remedy: `Write ${meant}.`,
    related: [resource],
  };
}

/** `listed` are the ports named beside it: whoever names both of a pair has covered the right one. */
function atWorkloads(
  mesh: Mesh,
  place: Place,
  port: number,
  listed: readonly number[],
  workloads: readonly Workload[],
): Observation[] {
  const declared = unique(workloads.flatMap((workload) => declaredPortsOf(mesh, workload)));
  if (declared.length === 0 || declared.includes(port)) return [];
  const bindings = workloads.flatMap((workload) => bindingsOf(mesh, workload));
  const meant = bindings.find((binding) => binding.servicePort.number === port && !listed.includes(binding.port));
  if (!meant) {
    const message = `${place.resource.id} names port ${port}, which none of its workloads or their Services declares`;
    return [
      {
        severity: 'info',
        place,
        message,
        remedy: `If nothing listens there, name one of ${declared.slice(0, 10).join(', ')}.`,
      },
    ];
  }
  return [
    {
      severity: 'warning',
      place,
      message: `${place.resource.id} names port ${port}, but ${meant.service.resource.id} maps that to ${meant.port}, and policies see the workload's port`,
      remedy: `Write ${meant.port}.`,
      related: [meant.service.resource],
      call: () => ({ from: OUTSIDE.id, to: addressOf(meant) }),
    },
  ];
}
