import type { MeshIdentity, Stated } from '../istio/mesh-identity.js';
import { UsageError } from '../runtime/errors.js';
import type { Using } from './context.js';

/**
 * Throws unless our settings use the mesh's own names: with the wrong trust domain peers refuse every leaf, and with
 * the wrong cluster ID we refuse every proxy. Gives warnings about what could not be settled.
 */
export function requireMeshMatch(
  { trustDomain, config }: Using<'trustDomain' | 'config'>,
  mesh: MeshIdentity,
): string[] {
  const clusterIds = config.verifiers.flatMap((verifier) =>
    verifier.type === 'kubernetes'
      ? [verifier.clusterId, ...verifier.aliases, ...verifier.clusters.flatMap(({ id, aliases }) => [id, ...aliases])]
      : [],
  );
  return [
    ...mesh.unread.map((cause) => `the mesh's own settings were not all compared with ours: ${cause}`),
    ...compare('trustDomain', [trustDomain], mesh.trustDomains),
    ...(clusterIds.length > 0 ? compare("the kubernetes verifier's clusterId", clusterIds, mesh.clusterIds) : []),
  ];
}

/** Revisions may disagree, as when an old one has been left behind. To match one of them is then enough. */
function compare(setting: string, ours: readonly string[], stated: readonly Stated[]): string[] {
  if (stated.length === 0) return [`nothing was found to compare ${setting} with; check that the mesh's is ${ours[0]}`];
  const others = stated.filter(({ value }) => !ours.includes(value)).map(({ value, origin }) => `${value} (${origin})`);
  if (others.length === stated.length) {
    throw new UsageError(
      `${setting} is ${ours[0]}, but the mesh's is ${others.join(' or ')}; set it to that, and import again`,
    );
  }
  return others.map(
    (other) => `${setting} is ${ours[0]}, but one revision has ${other}, and its proxies will not work`,
  );
}
