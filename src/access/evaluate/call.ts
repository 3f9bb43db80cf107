import { uniqueBy } from '../collections.js';
import { selects } from '../model/labels.js';
import type { Mesh, Service, ServicePort, Workload } from '../model/mesh.js';
import { attachedTo } from '../model/selection.js';
import { targetPortOf } from '../model/services.js';
import { waypointOf } from '../model/waypoints.js';
import { all, NEVER } from '../rules/condition.js';
import { destinationRulesOf, subsetOf, virtualServiceOf } from './destination-rules.js';
import { judgeAtWaypoint, judgeHop, type Question } from './hop.js';
import { hiddenBecause, type Via } from './outbound.js';
import { after, eitherOf, failure, inDoubt, type Outcome, type Step } from './outcome.js';

/** What a client dials: a port of a Service, or one of a workload's own address. */
export type Target =
  | { readonly service: Service; readonly servicePort: ServicePort }
  | { readonly workload: Workload; readonly port: number };

export function nameOf(target: Target): string {
  return 'service' in target
    ? `${target.service.id}:${target.servicePort.number}`
    : `${target.workload.id}:${target.port}`;
}

/** Only ztunnel, and a gateway that is told to, sends calls to a waypoint. */
function goesByWaypoint(mesh: Mesh, client: Workload, target: Target): boolean {
  if (client.dataplane !== 'gateway' || !('service' in target)) return client.dataplane === 'ambient';
  const { resource, namespace } = target.service;
  const label = 'istio.io/ingress-use-waypoint';
  return (resource.labels[label] ?? mesh.namespaces.get(namespace)?.labels[label]) === 'true';
}

/** Follows a call through any waypoint to every endpoint that may take it. */
export function judgeCall(question: Question, client: Workload, target: Target): Outcome {
  const { mesh, request } = question;
  const use = waypointOf(mesh, 'service' in target ? target.service : target.workload);
  if (!use) return deliver(question, client, target);
  const note = (text: string): Step[] => [{ stage: 'route', text }];
  if (!goesByWaypoint(mesh, client, target))
    return after(
      note(`${client.id} is not ambient, so it goes round the waypoint ${use.name}.`),
      deliver(question, client, target),
    );
  if (use.status === 'missing')
    return inDoubt(`${nameOf(target)} uses the waypoint ${use.name}, which is not in the input`);
  if (use.status === 'refused')
    return after(note(`The waypoint ${use.name} is not used: ${use.reason}.`), deliver(question, client, target));

  const { waypoint } = use;
  const via = 'service' in target ? target : undefined;
  const first = judgeAtWaypoint(
    question,
    client,
    waypoint,
    'service' in target ? target.servicePort.number : target.port,
    via,
  );
  if (first.allowedWhen === NEVER) return first;
  const jwtRules = attachedTo(mesh, mesh.requestAuthentications, waypoint, via?.service).flatMap(({ rules }) => rules);
  const isStripped = jwtRules.length > 0 && !jwtRules.some(({ forwardOriginalToken }) => forwardOriginalToken);
  const onward = { ...request, sourceIp: undefined, claims: isStripped ? null : request.claims };
  const second = deliver({ ...question, request: onward }, waypoint, target);
  return {
    ...after(first.steps, second, first.doubts),
    allowedWhen: all([first.allowedWhen, second.allowedWhen]),
    validToken: first.validToken ?? second.validToken,
  };
}

function deliver(question: Question, client: Workload, target: Target): Outcome {
  if (!('service' in target)) return judgeHop(question, { client, server: target.workload, port: target.port });
  const { mesh } = question;
  const { service, servicePort } = target;
  const followsRoutes =
    (client.dataplane === 'sidecar' || client.dataplane === 'waypoint') && !hiddenBecause(mesh, client, target);
  const virtualService = followsRoutes ? virtualServiceOf(mesh, client, service) : undefined;
  const routes = virtualService?.destinations.filter(
    ({ onPorts }) => onPorts.length === 0 || onPorts.includes(servicePort.number),
  );
  if (!routes?.length) return toEndpoints(question, client, target);

  const ways = uniqueBy(routes, ({ host, port, subset }) => `${host} ${port} ${subset}`).map(
    ({ resource, host, port, subset }) => {
      const next = host === service.host ? service : mesh.services.find((each) => each.host === host);
      const nextPort =
        next?.ports.length === 1 && !port
          ? next.ports[0]
          : next?.ports.find(({ number }) => number === (port ?? servicePort.number));
      const name = `${host ?? 'a delegate'}${subset ? ` subset ${subset}` : ''}`;
      if (!next || !nextPort)
        return [name, inDoubt(`${resource.id} routes to ${name}, which is not in the input`, { resource })] as const;
      const step: Step = { stage: 'route', text: `${resource.id} routes the call to ${name}.`, place: { resource } };
      return [
        `the route to ${name}`,
        after([step], toEndpoints(question, client, { service: next, servicePort: nextPort, subset })),
      ] as const;
    },
  );
  return eitherOf(ways);
}

function toEndpoints(question: Question, client: Workload, via: Via): Outcome {
  const { service, servicePort, subset } = via;
  const place = { resource: service.resource };
  const labels = subsetOf(destinationRulesOf(question.mesh, client, service), subset)?.labels;
  if (subset && !labels)
    return inDoubt(`no DestinationRule in the input defines the subset ${subset} of ${service.host}`, place);
  const servers = service.workloads.filter((workload) => selects(labels ?? {}, workload.labels));
  if (servers.length === 0)
    return inDoubt(
      `no workload of ${service.resource.id}${subset ? ` in the subset ${subset}` : ''} is in the input`,
      place,
    );

  const ways = servers.flatMap((server) => {
    const port = targetPortOf(servicePort, server);
    if (port === undefined) return [];
    // ztunnel sees only the pod's address, so it is the pod's waypoint that counts.
    const isDirect = service.passthrough && service.resource.kind === 'Service' && client.dataplane === 'ambient';
    const outcome = isDirect
      ? judgeCall(question, client, { workload: server, port })
      : judgeHop(question, { client, server, port, via });
    return [[`the endpoint ${server.id}`, outcome] as const];
  });
  if (ways.length > 0) return eitherOf(ways);
  return failure({
    stage: 'route',
    text: `No workload of ${service.resource.id} has a port named ${servicePort.target}.`,
    place,
    decides: true,
  });
}
