import { randomAuthorizationPolicies } from './authorization.js';
import { randomCall } from './calls.js';
import { choices } from './choices.js';
import { meshConfig, NEWER, topologyManifests } from './manifests.js';
import { randomDestinationRules, randomPeerAuthentications, randomSidecars } from './mtls.js';
import { randomRequestAuthentications } from './tokens.js';
import { randomTopology } from './topology.js';

export type RandomMesh = ReturnType<typeof randomMesh>;

/** A mesh, and calls within it. One in three has sidecars alone, and an istiod without ambient mode. */
export function randomMesh(seed: number, calls: number) {
  const random = choices(seed);
  const topology = randomTopology(random, seed % 3 !== 0);
  const manifests = [
    ...topologyManifests(topology),
    meshConfig(random, topology),
    ...randomPeerAuthentications(random, topology),
    ...randomDestinationRules(random, topology),
    ...randomSidecars(random, topology),
    ...randomRequestAuthentications(random, topology),
    ...randomAuthorizationPolicies(random, topology),
    ...[...randomPeerAuthentications(random, topology), ...randomDestinationRules(random, topology)]
      .filter(() => random.chance(0.2))
      .map((each) => ({ ...each, metadata: { ...each.metadata, name: `${NEWER}${each.metadata.name}` } })),
  ];
  return { seed, topology, manifests, calls: random.times(calls, calls, () => randomCall(random, topology)) };
}
