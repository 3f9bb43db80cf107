import { memoize, unique } from '../collections.js';
import { workloadsByNamespace } from '../evaluate/callers.js';
import type { Mesh } from '../model/mesh.js';
import { isIdentity } from '../model/policies.js';
import { waypointOf } from '../model/waypoints.js';
import { MAX_COMPARED, nearest } from '../nearest.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import { callMeantBy } from '../survey/calls.js';
import { allValues, isApplication, type WrittenValue } from '../survey/reach.js';
import { type Check, type Observation, placeOf, some } from './check.js';

/** A waypoint that is asked for but not in the input will have an account of its own name. */
const accountsInUse = memoize(
  (mesh: Mesh) =>
    new Set([
      ...mesh.workloads.map(({ namespace, serviceAccount }) => `${namespace}/${serviceAccount}`),
      ...mesh.services.flatMap((service) => waypointOf(mesh, service)?.name ?? []),
    ]),
);

export const unknownCaller: Check = {
  code: 'unknown-caller',
  title: 'A rule names a service account or namespace that no workload has',
  *run(mesh) {
    for (const written of allValues(mesh, isIdentity)) {
      const { policy, rule, term, value } = written;
      const { namespace, account } = callerOf(mesh, written);
      const fault = namespace ? faultOf(mesh, namespace, account) : misshapen(mesh, value);
      if (!fault) continue;
      const message = `${term.field} in ${policy.resource.id} has ${value}, but ${fault.message}`;
      yield { ...fault, place: placeOf(written), message, call: () => callMeantBy(mesh, policy, rule) };
    }
  },
};

function callerOf({ config }: Mesh, { policy, term, value }: WrittenValue): { namespace?: string; account?: string } {
  if (term.key === 'source.namespace') return value.includes('*') ? {} : { namespace: value };
  if (term.key === 'source.serviceAccount') {
    const [account, namespace = policy.namespace] = value.split('/').reverse();
    return { namespace, account };
  }
  const [, domain = '', namespace, rest = ''] = /^([^/]+)\/ns\/([^/*]+)(.*)$/.exec(value) ?? [];
  if (![...ownTrustDomains(config), 'cluster.local', '*'].includes(domain) || rest.startsWith('*')) return {};
  // A path that is not /sa/ACCOUNT is no account's either.
  return { namespace, account: rest.includes('*') ? undefined : rest.replace(/^\/sa\//, '') };
}

/** An ID outside Kubernetes may have any path, but these are slips. */
function misshapen({ workloads }: Mesh, principal: string): Omit<Observation, 'place'> | undefined {
  if (!/^[^/]+\/(sa\/[^/]+\/ns|namespaces?)\//.test(principal)) return undefined;
  if (workloads.some(({ identity }) => identity === `spiffe://${principal}`)) return undefined;
  const remedy = 'Write TRUST_DOMAIN/ns/NAMESPACE/sa/ACCOUNT.';
  return { severity: 'warning', message: "no pod's identity has that form", remedy };
}

function faultOf(mesh: Mesh, namespace: string, account: string | undefined): Omit<Observation, 'place'> | undefined {
  const workloads = workloadsByNamespace(mesh).get(namespace);
  if (!workloads) {
    const meant = mesh.namespaces.has(namespace) ? undefined : nearest(namespace, workloadsByNamespace(mesh).keys());
    return meant
      ? { severity: 'info', message: `the input has no namespace ${namespace}`, remedy: `Did you mean ${meant}?` }
      : undefined;
  }
  if (account === undefined || !workloads.some(isApplication) || accountsInUse(mesh).has(`${namespace}/${account}`))
    return undefined;
  const accounts = unique(workloads.slice(0, MAX_COMPARED).map(({ serviceAccount }) => serviceAccount));
  const namesake = workloads.find(({ id }) => id === `${namespace}/${account}`);
  const meant = namesake?.serviceAccount ?? nearest(account.split('/').at(-1) ?? '', accounts);
  return {
    severity: 'warning',
    message: `no workload in the namespace ${namespace} runs as that; ${namesake ? `${namesake.id} runs as ${meant}` : meant ? `the nearest service account is ${meant}` : `they run as ${some(accounts, 5)}`}`,
    remedy: 'Name the service account that the caller runs as, or add the caller to the input.',
  };
}
