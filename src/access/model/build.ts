import { unique } from '../collections.js';
import { convertOldKinds, manifestOf } from '../convert/old-kinds.js';
import type { Manifest } from '../manifests/manifest.js';
import { isDiscovered, readConfig } from './config.js';
import { withDeployedGateways } from './gateways.js';
import type { Converted, Mesh, Resource } from './mesh.js';
import { readPolicies } from './policies.js';
import { readResources } from './resources.js';
import { readRouting } from './routing.js';
import { readServices, withEndpoints } from './services.js';
import { readUnmodelled, undiscovered, unmodelledCapture } from './unmodelled.js';
import { readWorkloads } from './workloads.js';

export interface MeshOptions {
  /** For objects that name none. `default` by default. */
  readonly namespace?: string;
}

/** Builds the model. It never throws: what is malformed is in `problems`, and makes the verdicts near it unknown. */
export function buildMesh(manifests: readonly Manifest[], { namespace = 'default' }: MeshOptions = {}): Mesh {
  const input = readResources(manifests, namespace);
  const { config, configSource } = readConfig(input);
  const namespaces = new Map(
    input.resources.filter(({ kind }) => kind === 'Namespace').map((each) => [each.name, each]),
  );

  const deployed = withDeployedGateways(input, config, {
    workloads: readWorkloads(input, namespaces, config.trustDomain),
    services: readServices(input, config),
  });
  const services = withEndpoints(deployed.services, deployed.workloads).map((service) =>
    isDiscovered({ config, namespaces }, service.namespace) ? service : { ...service, exportTo: [] },
  );
  const workloads = unique([...deployed.workloads, ...services.flatMap(({ workloads }) => workloads)]);

  const conversion = convertOldKinds(input, { config, namespaces, workloads, services });
  const sources = new Map(conversion.documents.map(asResource));
  const withConverted = { ...input, resources: [...input.resources, ...sources.keys()] };
  const policies = readPolicies(withConverted, (resource) => sources.get(resource) ?? resource);
  const routing = readRouting(input, services);
  const unmodelled = [
    ...readUnmodelled(input, conversion.notes, config.rootNamespace),
    ...undiscovered({ ...input, config, configSource, namespaces }),
    ...workloads.flatMap(unmodelledCapture),
  ];
  return {
    ...input,
    config,
    configSource,
    namespaces,
    workloads,
    services,
    ...policies,
    ...routing,
    unmodelled,
    conversion,
  };
}

/** A converted document, and the old resource as messages show it: all its fields lead to where it came from. */
function asResource(document: Converted): [Resource, Resource] {
  const { resource: old, path = [] } = document.from;
  const origin = { file: old.origin.file, lineOf: () => old.origin.lineOf(path) };
  const [resource] = readResources([{ value: manifestOf(document), origin }], document.namespace).resources;
  return [resource as Resource, { ...old, origin }];
}
