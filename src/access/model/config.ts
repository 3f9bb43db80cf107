import { type Fields, isFields } from '../manifests/manifest.js';
import { parseYaml } from '../manifests/yaml.js';
import { type MeshConfig, meshConfig } from '../schemas/mesh-config.js';
import { withoutNulls } from '../schemas/validate.js';
import { selectsNamespace } from './labels.js';
import type { Mesh, Resource } from './mesh.js';
import { type Input, parse } from './resources.js';

const at = (value: unknown, ...keys: string[]): unknown =>
  keys.reduce((parent, key) => (isFields(parent) ? parent[key] : undefined), value);

/** Finds the mesh config: in istiod's ConfigMap, an IstioOperator, a chart's values or a file of its own. */
export function readConfig(input: Input): { config: MeshConfig; configSource?: Resource } {
  const candidates = input.resources.filter(holdsConfig);
  // A revision's ConfigMap is istio-REVISION. The default revision's is the one that most workloads follow.
  const configSource = candidates.findLast(({ name }) => !/^istio-(?!$)/.test(name)) ?? candidates.at(-1);
  const fields = configSource && fieldsOf(configSource, input);
  const config = configSource && fields ? parse(input, configSource, meshConfig, withoutNulls(fields)) : undefined;
  return config ? { config, configSource } : { config: meshConfig.parse({}) };
}

/** Whether istiod reads what is in a namespace. One that is not given is taken to be among those that it does. */
export function isDiscovered({ config, namespaces }: Pick<Mesh, 'config' | 'namespaces'>, name: string): boolean {
  const labels = namespaces.get(name)?.labels;
  if (!labels || config.discoverySelectors.length === 0) return true;
  return config.discoverySelectors.some((selector) => selectsNamespace(selector, name, labels));
}

export function holdsConfig({ kind, name, value }: Resource): boolean {
  if (kind === 'ConfigMap') return /^istio(-|$)/.test(name) && typeof at(value, 'data', 'mesh') === 'string';
  return ['IstioOperator', 'Istio', 'MeshConfig'].includes(kind);
}

function fieldsOf(resource: Resource, { problems }: Input): unknown {
  const { kind, value } = resource;
  if (kind !== 'ConfigMap') {
    const values = at(value, 'spec', 'values') ?? value;
    const layers = [at(values, 'meshConfig'), at(value, 'spec', 'meshConfig')].filter(isFields);
    if (kind === 'MeshConfig' && layers.length === 0) return value.spec ?? value;
    const rootNamespace = at(values, 'global', 'istioNamespace') ?? at(value, 'spec', 'namespace');
    return Object.assign({ rootNamespace, trustDomain: at(values, 'global', 'trustDomain') }, ...layers) as Fields;
  }
  try {
    const document = parseYaml(String(at(value, 'data', 'mesh')), 'it');
    if (document.errors[0]) throw document.errors[0];
    return document.toJS() ?? {};
  } catch (cause) {
    const message = `data.mesh cannot be read: ${(cause as Error).message}`;
    problems.push({ type: 'syntax', resource, path: ['data', 'mesh'], message });
    return undefined;
  }
}
