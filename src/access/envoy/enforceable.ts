import { memoize } from '../collections.js';
import { reduce } from '../evaluate/reduce.js';
import { namesIn } from '../evaluate/request.js';
import { isFields } from '../manifests/manifest.js';
import { isEmpty } from '../model/labels.js';
import type { Mesh, Service, Unmodelled, Workload } from '../model/mesh.js';
import { selecting, sidecarOf, unmodelledOf } from '../model/selection.js';
import { bindingsOf } from '../model/services.js';
import { chainOf, type PolicyRules } from '../rules/chain.js';
import { type Attribute, matchesIn, NEVER } from '../rules/condition.js';
import { competingPeerPolicies, peerPoliciesOf } from '../rules/peer.js';
import { isHeaderName } from '../schemas/authentication.js';
import { CompileError } from './error.js';

// Istio passes over much of this in silence, and the result is more open than what was written.

export function refuseUnenforceable(mesh: Mesh, workload: Workload): void {
  const doubt =
    unmodelledOf(mesh, workload, 'server')[0] ?? unmodelledOf(mesh, workload, 'client')[0] ?? strayDoubt(mesh);
  if (doubt) throw inDoubt(mesh, doubt);
  refuseIgnoredPeerPolicies(mesh, workload);
  refuseUnplacedOldKinds(mesh, workload);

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

/** A malformed resource whose namespace is missing, or is not a name. The slip may be what hides who it is meant for. */
const strayDoubt = memoize(({ unmodelled, problems }: Mesh): Unmodelled | undefined => {
  const malformed = new Set(problems.filter(({ type }) => type !== 'duplicate').map(({ resource }) => resource));
  return unmodelled.find(({ resource }) => {
    const { metadata } = resource.value;
    const namespace = isFields(metadata) && metadata.namespace;
    return malformed.has(resource) && !(namespace && /^[a-z0-9-]+$/.test(String(namespace)));
  });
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

/** The old kinds reach workloads through Services. Where the input lacks one, a restriction may be missing here. */
function refuseUnplacedOldKinds(mesh: Mesh, workload: Workload): void {
  const inServices = bindingsOf(mesh, workload).filter(({ service }) => service.resource.kind === 'Service');
  const bare = sidecarOf(mesh, workload)?.ingress.find(({ port }) => !inServices.some((each) => each.port === port));
  for (const note of mesh.conversion.notes) {
    const { kind, namespace } = note.resource;
    if (namespace && namespace !== workload.namespace && kind !== 'RbacConfig') continue;
    if (note.type === 'lost' && note.scope?.length === 0)
      throw new CompileError(note, `may be meant for ${workload.id}, but ${note.message}`);
    if (note.perService && bare)
      throw new CompileError(
        note,
        `covers only Services, and none has the port ${bare.port} of ${workload.id}; add one`,
      );
  }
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
