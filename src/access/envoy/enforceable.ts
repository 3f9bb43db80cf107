import { memoize } from '../collections.js';
import { reduce } from '../evaluate/reduce.js';
import { namesIn } from '../evaluate/request.js';
import { isFields } from '../manifests/manifest.js';
import { isEmpty } from '../model/labels.js';
import type { Mesh, Service, Unmodelled, Workload } from '../model/mesh.js';
import { selecting, unmodelledOf } from '../model/selection.js';
import { bindingsOf } from '../model/services.js';
import { nearest } from '../nearest.js';
import { chainOf, type PolicyRules } from '../rules/chain.js';
import { type Attribute, matchesIn, NEVER } from '../rules/condition.js';
import { competingPeerPolicies, peerPoliciesOf } from '../rules/peer.js';
import { isHeaderName } from '../schemas/authentication.js';
import { POLICY_KINDS } from '../schemas/kinds.js';
import { CompileError } from './error.js';

// Istio passes over much of this in silence, and the result is more open than what was written.

export function refuseUnenforceable(mesh: Mesh, workload: Workload): void {
  const [doubt] = [...unmodelledOf(mesh, workload, 'server'), ...unmodelledOf(mesh, workload, 'client')];
  if (doubt) throw inDoubt(mesh, doubt);
  const misplaced = misplacedPolicy(mesh);
  if (misplaced) throw misplaced;
  refuseIgnoredPeerPolicies(mesh, workload);

  const services = new Set(bindingsOf(mesh, workload).map(({ service }) => service.resource.id));
  for (const { resource, namespace, targets } of forWaypoints(mesh))
    if (targets.some(({ kind, name }) => services.has(`${kind}/${namespace}/${name}`)))
      throw new CompileError(
        { resource },
        `targets a service of ${workload.id}, which has no waypoint; use a selector`,
      );

  const { custom, audit, deny, allow, dryRun } = chainOf(mesh, workload, 'http');
  for (const policy of [...custom, ...audit, ...deny, ...allow, ...dryRun]) refuseUnseenAttributes(policy);
}

/** What cannot be read, and may say how a service is to be called. */
export function refuseDoubtsAbout(mesh: Mesh, { namespace, workloads }: Service): void {
  const doubt =
    mesh.unmodelled.find((each) => each.affects === 'everything' && each.namespace === namespace) ??
    workloads
      .flatMap((server) => unmodelledOf(mesh, server, 'server'))
      .find(({ resource }) => resource.kind === 'PeerAuthentication');
  if (doubt) throw inDoubt(mesh, doubt);
}

/** An authorizer that speaks HTTP cannot be asked about a TCP connection. */
export function refuseSkippedCustom(mesh: Mesh, workload: Workload, port: number): void {
  if (chainOf(mesh, workload, 'tcp').custom.length > 0) return;
  const facts = (attribute: Attribute): string[] | undefined =>
    attribute === 'destination.port' ? [String(port)] : attribute.startsWith('request.') ? [] : undefined;
  for (const { policy, rules } of chainOf(mesh, workload, 'http').custom)
    for (const { rule, condition } of rules)
      if (reduce(condition, facts) !== NEVER)
        throw new CompileError(
          { resource: policy.resource, path: rule.path },
          `covers the TCP port ${port} of ${workload.id}, but its provider speaks HTTP; use gRPC, or name the HTTP ports`,
        );
}

function inDoubt({ problems }: Mesh, { resource, reason }: Unmodelled): CompileError {
  const problem = problems.find((each) => each.resource === resource && each.type !== 'duplicate');
  return problem
    ? new CompileError(problem, `cannot be read: ${problem.message}`)
    : new CompileError({ resource }, reason);
}

const forWaypoints = memoize(({ authorizationPolicies, requestAuthentications }: Mesh) =>
  [...authorizationPolicies, ...requestAuthentications].filter(({ targets }) => targets.length > 0),
);

/** One that reads as another project's, or as another namespace's, because of a slip. It might be meant for anyone. */
const misplacedPolicy = memoize(({ resources }: Mesh): CompileError | undefined => {
  for (const resource of resources.filter(({ kind }) => (POLICY_KINDS as readonly string[]).includes(kind))) {
    const { group, value } = resource;
    if (group !== 'security.istio.io') {
      if (!nearest(group, ['security.istio.io'])) continue;
      return new CompileError({ resource, path: ['apiVersion'] }, `is in ${group}; did you mean security.istio.io?`);
    }
    const fields = Object.keys(isFields(value.metadata) ? value.metadata : {});
    const slip = fields.find((field) => field !== 'namespace' && nearest(field, ['namespace']));
    if (slip) return new CompileError({ resource, path: ['metadata', slip] }, `has ${slip}; did you mean namespace?`);
  }
  return undefined;
});

function refuseIgnoredPeerPolicies(mesh: Mesh, workload: Workload): void {
  const inRoot = selecting(mesh, mesh.peerAuthentications, workload).find(
    ({ namespace, selector }) => namespace === mesh.config.rootNamespace && !isEmpty(selector),
  );
  if (inRoot) throw new CompileError(inRoot, 'has a selector in the root namespace, where Istio ignores it; move it');
  const [first, second] = peerPoliciesOf(mesh, workload);
  const level = (['mesh', 'namespace', 'workload'] as const).find((each) => second && first?.[each] !== second[each]);
  const [one, other] = level ? competingPeerPolicies(mesh, workload)[level] : [];
  if (one && other) throw new CompileError(one, `competes with ${other.resource.id} for ${workload.id}; keep one`);
}

const refuseUnseenAttributes = memoize(({ policy, rules }: PolicyRules): void => {
  for (const { rule, condition } of rules)
    for (const { attribute } of matchesIn(condition)) {
      const refuse = (why: string): CompileError =>
        new CompileError({ resource: policy.resource, path: rule.path }, `tests ${attribute}, ${why}`);
      const names = namesIn(attribute);
      if (attribute.startsWith('experimental.')) throw refuse("which no filter of a machine's Envoy sets");
      if (attribute.startsWith('request.headers') && !isHeaderName(names.join('][').replace(/^:/, '')))
        throw refuse('which is not the name of a header');
      if (attribute.startsWith('request.auth.claims') && names.includes('')) throw refuse('which has an empty name');
    }
});
