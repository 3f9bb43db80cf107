import { memoizeIn, uniqueBy } from '../collections.js';
import { isEmpty } from '../model/labels.js';
import type { Mesh, PeerAuthentication, Place, Workload } from '../model/mesh.js';
import { selecting } from '../model/selection.js';
import type { MtlsMode } from '../schemas/authentication.js';

/** The one PeerAuthentication that counts at each level. */
export interface PeerPolicies {
  readonly mesh?: PeerAuthentication;
  readonly namespace?: PeerAuthentication;
  readonly workload?: PeerAuthentication;
}

export interface PeerMode {
  readonly mode: MtlsMode;
  /** Without one, the mode is Istio's default. */
  readonly setBy?: Place;
}

/** Those that compete for a workload at each level, oldest first. In the root namespace, selectors are ignored. */
export const competingPeerPolicies = memoizeIn((mesh: Mesh, workload: Workload) => {
  const candidates = selecting(mesh, mesh.peerAuthentications, workload);
  const inRoot = ({ namespace }: PeerAuthentication): boolean => namespace === mesh.config.rootNamespace;
  return {
    mesh: candidates.filter((policy) => inRoot(policy) && isEmpty(policy.selector)),
    namespace: candidates.filter((policy) => !inRoot(policy) && isEmpty(policy.selector)),
    workload: candidates.filter((policy) => !inRoot(policy) && !isEmpty(policy.selector)),
  };
});

/** The oldest wins. With no timestamps any may be the oldest, and for ambient pods istiod does not break a tie by name. */
export function possibleWinners(
  competing: readonly PeerAuthentication[],
  workload?: Workload,
): readonly PeerAuthentication[] {
  const oldest = competing[0]?.resource.createdAt;
  const isOpen = oldest === undefined || workload?.dataplane === 'ambient';
  return isOpen ? competing.filter(({ resource }) => resource.createdAt === oldest) : competing.slice(0, 1);
}

/** Each way in which the competition can come out. Nearly always there is one. */
export const peerPoliciesOf = memoizeIn((mesh: Mesh, workload: Workload): PeerPolicies[] => {
  const competing = competingPeerPolicies(mesh, workload);
  function choices(level: keyof PeerPolicies): readonly (PeerAuthentication | undefined)[] {
    const distinct = uniqueBy(
      possibleWinners(competing[level], workload),
      ({ mode, ports }) => `${mode} ${[...ports]}`,
    );
    return distinct.length > 0 ? distinct : [undefined];
  }
  return choices('mesh').flatMap((mesh) =>
    choices('namespace').flatMap((namespace) => choices('workload').map((workload) => ({ mesh, namespace, workload }))),
  );
});

function firstSet(...policies: (PeerAuthentication | undefined)[]): PeerMode {
  const policy = policies.find((each) => each?.mode);
  if (!policy?.mode) return { mode: 'PERMISSIVE' };
  return { mode: policy.mode, setBy: { resource: policy.resource, path: ['spec', 'mtls', 'mode'] } };
}

/** All that auto mTLS looks at before it looks at single endpoints. */
export function namespaceMode({ mesh, namespace }: PeerPolicies): PeerMode {
  return firstSet(namespace, mesh);
}

export function sidecarMode({ mesh, namespace, workload }: PeerPolicies, port: number): PeerMode {
  const mode = workload?.ports.get(port);
  if (!workload || !mode) return firstSet(workload, namespace, mesh);
  return { mode, setBy: { resource: workload.resource, path: ['spec', 'portLevelMtls', port] } };
}

/** ztunnel cannot turn mTLS off, so DISABLE is PERMISSIVE. istiod's conversion of port exceptions has two gaps. */
export function ztunnelMode(policies: PeerPolicies, port: number): PeerMode {
  const { mesh, namespace, workload } = policies;
  const { mode, setBy } = sidecarMode(policies, port);
  const inherited = namespaceMode(policies);
  const modes = [...(workload?.ports.values() ?? [])];
  if (workload && !workload.mode && inherited.mode === 'STRICT') {
    // An inherited STRICT makes way for exceptions only if one of them is PERMISSIVE.
    if (!modes.includes('PERMISSIVE')) return mode === 'STRICT' ? { mode, setBy } : inherited;
    // An UNSET namespace policy then hides the mesh's STRICT from all the workload's ports.
    if (namespace && !namespace.mode) return { mode: 'PERMISSIVE', setBy: { resource: workload.resource } };
  }
  const inheritsStrictFromMesh = mesh?.mode === 'STRICT' && !namespace?.mode;
  // Under a STRICT mesh, a STRICT port of a workload that is not is taken to be covered already, and left out.
  if (workload?.mode && workload.mode !== 'STRICT' && inheritsStrictFromMesh)
    return { mode: 'PERMISSIVE', setBy: firstSet(workload).setBy };
  return { mode: mode === 'STRICT' ? mode : 'PERMISSIVE', setBy };
}
