import { groupBy, memoize, memoizeIn } from '../collections.js';
import type { Path } from '../manifests/manifest.js';
import { formatLabels, selects } from '../model/labels.js';
import type { DestinationRule, Mesh, Place, Service, VirtualService, Workload } from '../model/mesh.js';
import { coversHost, isExportedTo } from '../model/services.js';
import type { Labels } from '../schemas/common.js';
import type { ClientTls, TrafficPolicy } from '../schemas/networking.js';

const byHost = memoize((rules: readonly { host: string }[]) => groupBy(rules, ({ host }) => host));

const wildcardHosts = memoize((rules: readonly { host: string }[]) =>
  [...byHost(rules).keys()].filter((host) => host.startsWith('*')).sort((a, b) => b.length - a.length),
);

/** Those whose host covers a service's, the most specific first and then the oldest. */
function covering<T extends { host: string }>(rules: readonly T[], host: string): T[] {
  const wildcards = wildcardHosts(rules).filter((pattern) => pattern !== host && coversHost(pattern, host));
  return [host, ...wildcards].flatMap((pattern) => byHost(rules).get(pattern) ?? []) as T[];
}

export const destinationRulesFor = memoizeIn((mesh: Mesh, { host }: Service) => covering(mesh.destinationRules, host));
export const virtualServicesFor = memoizeIn((mesh: Mesh, { host }: Service) => covering(mesh.virtualServices, host));

export function virtualServiceOf(mesh: Mesh, client: Workload, service: Service): VirtualService | undefined {
  const visible = virtualServicesFor(mesh, service).filter(
    ({ exportTo, resource }) => exportTo.length === 0 || isExportedTo(exportTo, resource.namespace, client.namespace),
  );
  return visible.find(({ resource }) => resource.namespace === client.namespace) ?? visible[0];
}

/** The rules, oldest first, that Istio merges into the one that a client follows for a service. */
export function destinationRulesOf(mesh: Mesh, client: Workload, service: Service): DestinationRule[] {
  const candidates = destinationRulesFor(mesh, service);
  if (candidates.length === 0) return [];
  const { rootNamespace, defaultDestinationRuleExportTo } = mesh.config;
  const exportsTo = ({ exportTo, resource, selector }: DestinationRule, namespace: string): boolean =>
    isExportedTo(
      selector ? ['.'] : exportTo.length ? exportTo : defaultDestinationRuleExportTo,
      resource.namespace,
      namespace,
    );
  const isPrivate = (rule: DestinationRule): boolean =>
    rule.selector !== undefined ||
    (rule.exportTo.length ? rule.exportTo : defaultDestinationRuleExportTo).every(
      (to) => to === '.' || to === rule.resource.namespace,
    );
  // Within a namespace only the most specific host is looked at, even if its rules then turn out not to apply.
  function mostSpecific(namespace: string, counts: (rule: DestinationRule) => boolean): DestinationRule[] {
    const own = candidates.filter((rule) => rule.resource.namespace === namespace && counts(rule));
    return own.filter(({ host }) => host === own[0]?.host);
  }

  const local = mostSpecific(client.namespace, (rule) =>
    client.namespace === rootNamespace ? isPrivate(rule) : exportsTo(rule, client.namespace),
  );
  if (local.length > 0) {
    const chosen = local.find(({ selector }) => selector && selects(selector, client.labels))?.selector;
    // A rule for the whole namespace is merged into one with a selector, and fills what that leaves out.
    const own = local.filter(({ selector }) => selector && chosen && formatLabels(selector) === formatLabels(chosen));
    return [...own, ...local.filter(({ selector }) => !selector)];
  }
  for (const namespace of [service.namespace, rootNamespace]) {
    const exported = mostSpecific(namespace, (rule) => !isPrivate(rule)).filter((rule) =>
      exportsTo(rule, client.namespace),
    );
    if (exported.length > 0) return exported;
  }
  return [];
}

/** What DestinationRules say about one port of a service. */
export interface ClientPolicy {
  readonly tls?: ClientTls;
  /** Where `tls` is set. */
  readonly place?: Place;
  /** Where a port's own settings, which have no `tls`, replace a policy that has. */
  readonly erasedAt?: Place;
  readonly passthrough?: boolean;
}

export function clientPolicyOf(rules: readonly DestinationRule[], port: number, subset?: string): ClientPolicy {
  const top = rules.find(({ trafficPolicy }) => trafficPolicy);
  const base = top?.trafficPolicy ? policyAt(top, top.trafficPolicy, ['spec', 'trafficPolicy'], port) : undefined;
  const found = subsetOf(rules, subset);
  if (!found?.trafficPolicy) return base ?? {};
  const own = policyAt(found.rule, found.trafficPolicy, ['spec', 'subsets', found.index, 'trafficPolicy'], port);
  if (own.isPortLevel || !base) return own;
  return { ...(own.tls ? own : base), passthrough: own.passthrough ?? base.passthrough };
}

function policyAt(
  { resource }: DestinationRule,
  policy: TrafficPolicy,
  path: Path,
  port: number,
): ClientPolicy & { isPortLevel: boolean } {
  const index = policy.portLevelSettings.findIndex((settings) => settings.port?.number === port);
  const { tls, loadBalancer } = policy.portLevelSettings[index] ?? policy;
  const at = index < 0 ? path : [...path, 'portLevelSettings', index];
  return {
    tls,
    place: tls && { resource, path: [...at, 'tls'] },
    erasedAt: !tls && policy.tls ? { resource, path: at } : undefined,
    passthrough: loadBalancer && loadBalancer.simple === 'PASSTHROUGH',
    isPortLevel: index >= 0,
  };
}

export function subsetOf(
  rules: readonly DestinationRule[],
  name: string | undefined,
): { rule: DestinationRule; index: number; labels: Labels; trafficPolicy?: TrafficPolicy } | undefined {
  for (const rule of name === undefined ? [] : rules) {
    const index = rule.subsets.findIndex((subset) => subset.name === name);
    const subset = rule.subsets[index];
    if (subset) return { ...subset, rule, index };
  }
  return undefined;
}
