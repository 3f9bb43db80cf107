import { uniqueBy } from '../collections.js';
import { isFields } from '../manifests/manifest.js';
import { nearest } from '../nearest.js';
import { istioObject, selector } from '../schemas/common.js';
import { EXTENSION_KINDS, NETWORKING_KINDS } from '../schemas/kinds.js';
import { extension } from '../schemas/networking.js';
import type { TargetRef } from '../schemas/targets.js';
import { holdsConfig } from './config.js';
import type { ConversionNote, Resource, Unmodelled } from './mesh.js';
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
      affects: proxiesOf(spec.configPatches?.map(({ match }) => match?.context)),
    }),
  );

  const broken = input.problems.filter(({ type }) => type !== 'duplicate').map(({ resource }) => resource);
  const misplaced = new Set(
    input.problems
      .filter(({ path }) => path?.[0] === 'metadata' && nearest(String(path[1]), ['namespace']))
      .map(({ resource }) => resource),
  );
  const unreadable = uniqueBy(broken, (resource) => resource).flatMap((resource): Unmodelled[] => {
    const affects = reachOf(resource);
    // With its namespace misspelt, it may have been meant for any.
    const isAnywhere = holdsConfig(resource) || misplaced.has(resource);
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

function proxiesOf(contexts: readonly (string | undefined)[] | undefined): Unmodelled['affects'] {
  const only = (context: string): boolean => contexts?.every((each) => each === context) ?? false;
  if (only('SIDECAR_INBOUND')) return 'inbound proxies';
  if (only('SIDECAR_OUTBOUND')) return 'outbound proxies';
  return only('GATEWAY') ? 'gateways' : 'proxies';
}

/** A malformed workload or Service is simply not there. */
function reachOf(resource: Resource): Unmodelled['affects'] | undefined {
  const { kind, group } = resource;
  const routing: readonly string[] = [...NETWORKING_KINDS, ...EXTENSION_KINDS, 'Document', 'Gateway'];
  if (kind.startsWith('Workload')) return undefined;
  if (routing.includes(kind) || group === 'networking.istio.io' || holdsConfig(resource)) return 'everything';
  return group.endsWith('istio.io') || /Policy$|Authentication$|Role|Rbac/.test(kind) ? 'servers' : undefined;
}
