import { find, groupBy, memoize, unique } from '../collections.js';
import type { Target } from '../evaluate/call.js';
import { callersNamedIn } from '../evaluate/callers.js';
import { selects } from '../model/labels.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { isIdentity } from '../model/policies.js';
import { sidecarOf, unmodelledOf } from '../model/selection.js';
import { bindingsOf } from '../model/services.js';
import { identityOf, OUTSIDE } from '../model/workloads.js';
import { envoyValues } from '../rules/envoy.js';
import { asGlob } from '../rules/pattern.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import { addressOf } from './calls.js';
import { allValues } from './reach.js';

const rulesWithSelectors = memoize(({ destinationRules }: Mesh) =>
  groupBy(
    destinationRules.filter(({ selector }) => selector),
    ({ resource }) => resource.namespace,
  ),
);

/** All that sets a client apart from others on every call, whatever it calls. */
export function clientTraits(mesh: Mesh, client: Workload): string {
  const { dataplane, namespace, labels, annotations, addresses } = client;
  const sidecar = sidecarOf(mesh, client);
  return JSON.stringify([
    dataplane,
    addresses.length === 1,
    sidecar && [sidecar.resource.id, namespace],
    Object.entries(annotations).filter(([key]) => key.startsWith('traffic.sidecar.istio.io/')),
    unmodelledOf(mesh, client, 'client').map(({ resource }) => resource.id),
    (rulesWithSelectors(mesh).get(namespace) ?? [])
      .filter(({ selector = {} }) => selects(selector, labels))
      .map(({ resource }) => resource.id),
  ]);
}

/** Who may call, by the name that `--from` takes. Pods of one controller count as one, unless they differ. */
export function callersOf(mesh: Mesh): Map<string, Workload> {
  const named = groupBy(
    mesh.workloads.filter(({ dataplane }) => dataplane !== 'waypoint'),
    ({ id }) => id,
  );
  const callers = [...named].flatMap(([id, pods]): [string, Workload][] => {
    const [first] = pods as [Workload];
    if (pods.length === 1) return [[id, first]];
    const areAlike = unique(pods.map((pod) => pod.identity + clientTraits(mesh, pod))).length === 1;
    if (areAlike) return [[id, { ...first, addresses: pods.flatMap(({ addresses }) => addresses) }]];
    return pods.map((pod) => [`${pod.namespace}/${pod.resource?.name}`, pod]);
  });
  return new Map([...callers.sort(byName), [OUTSIDE.id, OUTSIDE]]);
}

/** An identity for each caller that rules name and that no workload stands for, since a change can concern it too. */
export function absentCallers(meshes: readonly Mesh[]): string[] {
  return unique(
    meshes.flatMap((mesh) =>
      [...allValues(mesh, isIdentity)].flatMap(({ policy, single }) => {
        const { config } = mesh;
        const condition = envoyValues(single, policy.namespace, ownTrustDomains(config));
        const isOnBothSides = meshes.every((each) => find(callersNamedIn(each, condition)));
        const [pattern] = condition.type === 'match' && !isOnBothSides ? condition.patterns : [];
        if (pattern?.type === 'exact') return /^spiffe:\/\/[\w.-]+\/[^*]+$/.test(pattern.value) ? pattern.value : [];
        const [, namespace, account = 'any'] =
          /\/ns\/([^/*]+)\/(?:sa\/([^/*]+)$)?/.exec(pattern ? asGlob(pattern) : '') ?? [];
        return namespace ? identityOf(config.trustDomain, namespace, account) : [];
      }),
    ),
  );
}

/** What may be called, by the name that `--to` takes: each port of each Service, and of each workload that has no Service. */
export function targetsOf(mesh: Mesh): Map<string, Target> {
  const alone = mesh.workloads.filter(
    (workload) => workload.dataplane !== 'waypoint' && bindingsOf(mesh, workload).length === 0,
  );
  const targets: Target[] = [
    ...mesh.services.flatMap((service) => service.ports.map((servicePort) => ({ service, servicePort }))),
    ...alone.flatMap((workload) => workload.ports.map(({ number }) => ({ workload, port: number }))),
  ];
  return new Map(targets.map((target): [string, Target] => [addressOf(target), target]).sort(byName));
}

const { compare } = new Intl.Collator('en', { numeric: true });
const byName = ([a]: [string, unknown], [b]: [string, unknown]): number => compare(a, b);

const SPELT_OUT = 8;

/** Shortens lists of callers: past a few names, `NAMESPACE/*` stands for all those of a namespace. */
export function abbreviator(everyone: readonly string[]): (names: readonly string[]) => string[] {
  const wildcardOf = new Map(
    everyone.map((name) => [name, /^[^/:]+\//.test(name) ? name.replace(/\/.*/s, '/*') : name]),
  );
  const namespaces = groupBy(everyone, (name) => wildcardOf.get(name));
  return (names) => {
    if (names.length <= SPELT_OUT) return [...names];
    return [...groupBy(names, (name) => wildcardOf.get(name))].flatMap(([wildcard, members]) =>
      wildcard && members.length > 1 && members.length === namespaces.get(wildcard)?.length ? [wildcard] : members,
    );
  };
}

export const isLong = (names: readonly string[]): boolean => names.length > SPELT_OUT;
