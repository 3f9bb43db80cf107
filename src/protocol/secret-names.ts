/** The trust domains whose roots a proxy asks the agent for. `own` are the mesh's name for itself and its aliases. */
export interface WantedDomains {
  readonly own: readonly string[];
  readonly federated: readonly string[];
}

/** The name of an SDS secret that keeps each trust domain's roots apart. */
export function federatedRootsName(own: readonly string[], federated: readonly string[]): string {
  return `ROOTCA;own=${own.join()};federated=${federated.toSorted().join()}`;
}

export function parseFederatedRootsName(name: string): WantedDomains | undefined {
  const [, own, federated] = /^ROOTCA;own=([^;]+);federated=([^;]+)$/.exec(name) ?? [];
  return own && federated ? { own: own.split(','), federated: federated.split(',') } : undefined;
}
