import { groupBy } from '../collections.js';
import { formatLabels, isEmpty, selects } from '../model/labels.js';
import type { Mesh, PeerAuthentication, Workload } from '../model/mesh.js';
import { OUTSIDE } from '../model/workloads.js';
import { competingPeerPolicies, possibleWinners } from '../rules/peer.js';
import { addressOf } from '../survey/calls.js';
import { portsByWorkload } from '../survey/ports.js';
import type { Check, Observation } from './check.js';

export const peerAuthenticationIgnored: Check = {
  code: 'peer-authentication-ignored',
  title: 'Istio ignores a PeerAuthentication',
  *run(mesh) {
    const isIgnored = ({ namespace, selector }: PeerAuthentication): boolean =>
      namespace === mesh.config.rootNamespace && !isEmpty(selector);
    for (const { resource, selector } of mesh.peerAuthentications.filter(isIgnored))
      yield {
        severity: 'warning',
        place: { resource, path: ['spec', 'selector'] },
        message: `${resource.id} has a selector in the root namespace, so Istio ignores it`,
        remedy: "Move it to the workload's namespace.",
        call() {
          const meant = mesh.workloads.find(({ labels }) => selects(selector, labels));
          const [port] = (meant && portsByWorkload(mesh).get(meant)) ?? [];
          return port && { from: OUTSIDE.id, to: addressOf(port.target) };
        },
      };

    for (const workload of mesh.workloads.filter(({ dataplane }) => dataplane !== 'none'))
      yield* losers(mesh, competingPeerPolicies(mesh, workload).workload, workload);
    // With equal selectors, or none, they compete whatever the workloads are.
    const counted = mesh.peerAuthentications.filter((policy) => !isIgnored(policy));
    for (const competing of groupBy(
      counted,
      ({ namespace, selector }) => `${namespace} ${formatLabels(selector)}`,
    ).values())
      yield* losers(mesh, competing);
  },
};

function losers(mesh: Mesh, competing: readonly PeerAuthentication[], workload?: Workload): Observation[] {
  const [winner, ...others] = competing;
  if (!winner) return [];
  const scope =
    workload?.id ?? (isEmpty(winner.selector) ? `the namespace ${winner.namespace}` : formatLabels(winner.selector));
  const outcome =
    possibleWinners(competing, workload).length > 1
      ? 'only the older counts, and no creationTimestamp says which that is'
      : `only the older, ${winner.resource.id}, counts`;
  return others.map(({ resource, ports }) => ({
    severity: 'warning',
    place: { resource },
    message: `${resource.id} and ${winner.resource.id} both apply to ${scope}; they do not merge, so ${outcome}`,
    remedy: 'Combine them into one.',
    subject: winner.resource.id,
    related: [winner.resource],
    call() {
      const own = (workload && portsByWorkload(mesh).get(workload)) ?? [];
      const port = own.find((each) => ports.has(each.port)) ?? own[0];
      return port && { from: OUTSIDE.id, to: addressOf(port.target) };
    },
  }));
}
