import { uniqueBy } from '../collections.js';
import { isFields } from '../manifests/manifest.js';
import { nearest } from '../nearest.js';
import { istioObject, selector } from '../schemas/common.js';
import { EXTENSION_KINDS, NETWORKING_KINDS, ROUTE_KINDS } from '../schemas/kinds.js';
import { extension } from '../schemas/networking.js';
import type { TargetRef } from '../schemas/targets.js';
import { holdsConfig, isDiscovered } from './config.js';
import type { ConversionNote, Mesh, Resource, Unmodelled, Workload } from './mesh.js';
import { type Input, parseAll } from './resources.js';

/** Call it last: every document that could not be read by then is something that we cannot judge. */
export function readUnmodelled(input: Input, notes: readonly ConversionNote[], rootNamespace: string): Unmodelled[] {
  const extensions = parseAll(input, /\.istio\.io$/, EXTENSION_KINDS, istioObject(extension)).map(
    ([resource, { spec }]): Unmodelled => ({
      resource,
      namespace: resource.namespace,
      selector: spec.workloadSelector?.labels ?? spec.selector?.matchLabels ?? {},
      targets: (spec.targetRef ? [spec.targetRef] : spec.targetRefs) as TargetRef[],
      reason: 'can change what the proxy does, and is not modelled',
      remedy: 'If it has no bearing on access, leave it out of the input.',
      affects: proxiesOf(spec.configPatches?.map(({ match }) => match?.context)),
    }),
  );

  const broken = input.problems.filter(({ type }) => type !== 'duplicate').map(({ resource }) => resource);
  const misplaced = new Set(
    input.problems
      .filter(({ type, path, resource }) =>
        type === 'syntax'
          ? !hasNamespace(resource)
          : path?.[0] === 'metadata' && nearest(String(path[1]), ['namespace']),
      )
      .map(({ resource }) => resource),
  );
  const unreadable = uniqueBy(broken, (resource) => resource).flatMap((resource): Unmodelled[] => {
    const affects = reachOf(resource);
    // With its namespace misspelt or not made out, it may have been meant for any.
    const isAnywhere = mayHoldConfig(resource) || misplaced.has(resource);
    const namespace = (!isAnywhere && resource.namespace) || rootNamespace;
    const written = isFields(resource.value.spec) ? resource.value.spec.selector : undefined;
    const labels = affects === 'servers' ? selector.safeParse(written).data?.matchLabels : undefined;
    const reason = 'is malformed, so what it does is not known';
    return affects ? [{ resource, namespace, selector: labels ?? {}, targets: [], reason, affects }] : [];
  });

  const unconverted = notes
    .filter(({ type }) => type === 'lost')
    .flatMap(({ resource, message, scope = [{ namespace: resource.namespace || rootNamespace, selector: {} }] }) =>
      scope.map((each): Unmodelled => {
        return { ...each, resource, targets: [], reason: `is not wholly modelled: ${message}`, affects: 'servers' };
      }),
    );
  return [...extensions, ...unreadable, ...unconverted];
}

/** istiod ignores the pods and policies of a namespace that `discoverySelectors` leave out. */
export function undiscovered(mesh: Pick<Mesh, 'config' | 'configSource' | 'namespaces' | 'resources'>): Unmodelled[] {
  const { config, configSource: resource, namespaces, resources } = mesh;
  // The root namespace reaches every workload, but only if there is something in it.
  const matters = (name: string): boolean =>
    name !== config.rootNamespace ||
    resources.some(({ namespace, group }) => namespace === name && /^(security|networking)\.istio\.io$/.test(group));
  const left = [...namespaces.keys()].filter((name) => !isDiscovered(mesh, name) && matters(name));
  return left.flatMap((namespace) => {
    const reason = `has discoverySelectors that leave out the namespace ${namespace}, so istiod ignores what is in it`;
    return (['servers', 'proxies'] as const).flatMap((affects) =>
      resource ? { resource, namespace, selector: {}, targets: [], reason, affects } : [],
    );
  });
}

/** The annotations with which a pod's calls do not pass through its proxy in the usual way. */
const CAPTURE_ANNOTATIONS = [
  { dataplane: 'sidecar', name: 'sidecar.istio.io/interceptionMode', value: /^NONE$/, affects: 'proxies' },
  { dataplane: 'sidecar', name: 'inject.istio.io/templates', value: /\bgrpc-(agent|simple)\b/, affects: 'proxies' },
  { dataplane: 'ambient', name: 'ambient.istio.io/bypass-inbound-capture', value: /^true$/i, affects: 'servers' },
] as const;

export function unmodelledCapture(workload: Workload): Unmodelled[] {
  const { resource, namespace, labels: selector, annotations, isEntry } = workload;
  return CAPTURE_ANNOTATIONS.flatMap(({ dataplane, name, value, affects }) => {
    if (!resource || isEntry || workload.dataplane !== dataplane || !value.test(annotations[name] ?? '')) return [];
    const reason = `has ${name}: ${annotations[name]}, which is not modelled`;
    const remedy = 'Test its policies in a cluster, since calls may not pass through a proxy.';
    return { resource, namespace, selector, targets: [], reason, remedy, affects };
  });
}

function proxiesOf(contexts: readonly (string | undefined)[] | undefined): Unmodelled['affects'] {
  const only = (context: string): boolean => contexts?.every((each) => each === context) ?? false;
  if (only('SIDECAR_INBOUND')) return 'inbound proxies';
  if (only('SIDECAR_OUTBOUND')) return 'outbound proxies';
  return only('GATEWAY') ? 'gateways' : 'proxies';
}

const hasNamespace = ({ value }: Resource): boolean => isFields(value.metadata) && Boolean(value.metadata.namespace);

/** Of a ConfigMap that cannot be parsed, only the name is known. */
function mayHoldConfig(resource: Resource): boolean {
  return holdsConfig(resource) || (resource.kind === 'ConfigMap' && resource.name === 'istio');
}

/** A malformed workload or Service is simply not there. */
function reachOf(resource: Resource): Unmodelled['affects'] | undefined {
  const { kind, group } = resource;
  const routing: readonly string[] = [...NETWORKING_KINDS, ...ROUTE_KINDS, ...EXTENSION_KINDS, 'Document', 'Gateway'];
  if (kind.startsWith('Workload')) return undefined;
  if (routing.includes(kind) || group === 'networking.istio.io' || mayHoldConfig(resource)) return 'everything';
  return group.endsWith('istio.io') || /Policy$|Authentication$|Role|Rbac/.test(kind) ? 'servers' : undefined;
}
