import { find, memoize } from '../collections.js';
import { tokenValidity } from '../evaluate/authorize.js';
import { nameOf, type Target } from '../evaluate/call.js';
import { callersNamedIn, workloadsByNamespace } from '../evaluate/callers.js';
import { reduce } from '../evaluate/reduce.js';
import { readsToken, requestOf, satisfy, withValidToken } from '../evaluate/satisfy.js';
import type { Call } from '../explain.js';
import type { AuthorizationPolicy, Mesh, Rule, Service, Term, Workload } from '../model/mesh.js';
import { isIdentity } from '../model/policies.js';
import { identityOf, OUTSIDE, supposedCaller } from '../model/workloads.js';
import { ALWAYS, type Condition, NEVER, replaceTerms } from '../rules/condition.js';
import { type Connection, typicalClients } from './connections.js';
import { conditionOf, type EnforcedPort, factsAt, mainChainOf, portsUnder } from './ports.js';

export function addressOf(target: Target): string {
  return 'service' in target ? nameOf(target) : `pod:${nameOf(target)}`;
}

/** A call to a port for which a condition holds, if there is one. */
export function callWhere(
  caller: Workload,
  port: EnforcedPort,
  condition: Condition,
  target = port.target,
): Call | undefined {
  const chain = mainChainOf(port);
  const witness = satisfy(readsToken(condition) ? withValidToken(condition, tokenValidity(chain)) : condition);
  if (typeof witness === 'string') return undefined;
  const request = requestOf(witness);
  const isSniffed = port.chains.length > 1;
  return { from: caller.id, to: addressOf(target), ...(isSniffed && { method: 'GET' }), ...request };
}

export function callOf({ client, via }: Connection): Call {
  return { from: client.id, to: addressOf(via) };
}

/** A call to a Service from a client that follows its DestinationRules. */
export function callTo(mesh: Mesh, service: Service, port: number): Call {
  return { from: (typicalClients(mesh, service)[0] ?? OUTSIDE).id, to: `${service.id}:${port}` };
}

const firstAmbient = memoize(({ workloads }: Mesh) => workloads.find(({ dataplane }) => dataplane === 'ambient'));

/** A workload in the mesh that might call a port: one that `condition` names, or else a neighbour. */
export function likelyCaller(mesh: Mesh, { workload, target }: EnforcedPort, condition: Condition = ALWAYS): Workload {
  const isAtWaypoint = workload.dataplane === 'waypoint';
  const servers = 'service' in target ? target.service.workloads : [workload];
  const canCall = (each: Workload): boolean =>
    !servers.includes(each) &&
    (each.dataplane === 'ambient' || (each.dataplane !== 'none' && each.dataplane !== 'waypoint' && !isAtWaypoint));
  return (
    find(callersNamedIn(mesh, condition), canCall) ??
    workloadsByNamespace(mesh).get(workload.namespace)?.find(canCall) ??
    (isAtWaypoint ? firstAmbient(mesh) : undefined) ??
    supposedCaller(identityOf(mesh.config.trustDomain, workload.namespace, 'default'))
  );
}

/** A call of the kind that a rule was written for, taking `except` and its identity conditions as met. */
export function callMeantBy(
  mesh: Mesh,
  policy: AuthorizationPolicy,
  rule: Rule,
  except?: Term,
  at?: EnforcedPort,
): Call | undefined {
  const written = conditionOf(mesh, policy, rule, { enforcer: 'http' });
  const meant = replaceTerms(written, (term) => (term === except || isIdentity(term) ? ALWAYS : undefined));
  const ports = at ? [at] : portsUnder(mesh, policy);
  const port = ports.find((each) => reduce(meant, factsAt(each)) !== NEVER) ?? ports[0];
  if (!port) return undefined;
  const caller = likelyCaller(mesh, port, written);
  const left = port.protocol === 'tcp' ? ALWAYS : reduce(meant, factsAt(port));
  return callWhere(caller, port, left) ?? callWhere(caller, port, ALWAYS);
}
