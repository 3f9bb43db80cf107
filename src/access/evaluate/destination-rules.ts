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

const rulesByNamespace = memoize(({ destinationRules }: Mesh) =>
  groupBy(destinationRules, ({ resource }) => resource.namespace),
);

/** Within a namespace only the most specific host is looked at, even if its rules then turn out not to apply. */
function mostSpecific(
  mesh: Mesh,
  namespace: string,
  { host }: Service,
  counts: (rule: DestinationRule) => boolean,
): DestinationRule[] {
  const rules = rulesByNamespace(mesh).get(namespace);
  const own = rules ? covering(rules, host).filter(counts) : [];
  return own.filter((rule) => rule.host === own[0]?.host);
}

/** The rules, oldest first, that Istio merges into the one that a client follows for a service. */
export function destinationRulesOf(mesh: Mesh, client: Workload, service: Service): DestinationRule[] {
  const { rootNamespace, defaultDestinationRuleExportTo } = mesh.config;
  const exportsOf = ({ selector, exportTo }: DestinationRule): readonly string[] =>
    selector ? ['.'] : exportTo.length > 0 ? exportTo : defaultDestinationRuleExportTo;
  const isSeen = (rule: DestinationRule): boolean =>
    isExportedTo(exportsOf(rule), rule.resource.namespace, client.namespace);
  const isPrivate = (rule: DestinationRule): boolean =>
    exportsOf(rule).every((to) => to === '.' || to === rule.resource.namespace);

  const local = mostSpecific(mesh, client.namespace, service, client.namespace === rootNamespace ? isPrivate : isSeen);
  if (local.length > 0) {
    const groups = merge(local);
    const selecting = groups.find(([{ selector }]) => selector && selects(selector, client.labels));
    return selecting ?? groups.findLast(([{ selector }]) => !selector) ?? [];
  }
  for (const namespace of [service.namespace, rootNamespace]) {
    const exported = merge(mostSpecific(mesh, namespace, service, (rule) => !isPrivate(rule))).findLast(([first]) =>
      isSeen(first),
    );
    if (exported) return exported;
  }
  return [];
}

type Merged = [first: DestinationRule, ...others: DestinationRule[]];

/**
 * Rules for one host, as istiod merges them: those with selectors first, and each only into an earlier one whose
 * `exportTo` it repeats or widens. One that joins no equal stands by itself as well.
 */
function merge(rules: readonly DestinationRule[]): Merged[] {
  const exportsOf = ({ selector, exportTo }: DestinationRule): Set<string> => new Set(selector ? ['.'] : exportTo);
  const groups: Merged[] = [];
  for (const rule of [...rules.filter(({ selector }) => selector), ...rules.filter(({ selector }) => !selector)]) {
    let standsAlone = true;
    for (const group of groups) {
      const [first] = group;
      const [earlier, own] = [exportsOf(first), exportsOf(rule)];
      const widens = [...earlier].every((to) => own.has(to));
      const repeats = widens && earlier.size === own.size;
      const hasOtherSelector =
        first.selector && rule.selector && formatLabels(first.selector) !== formatLabels(rule.selector);
      const joins = (repeats || (widens && earlier.size > 0)) && !hasOtherSelector;
      if (joins) group.push(rule);
      standsAlone = !joins || !(repeats || Boolean(first.selector) === Boolean(rule.selector));
    }
    if (standsAlone) groups.push([rule]);
  }
  return groups;
}

/** What DestinationRules say about one port of a service. */
export interface ClientPolicy {
  readonly tls?: ClientTls;
  /** Where `tls` is set. */
  readonly place?: Place;
  /** A port's own settings, with no `tls`, replace a policy that has. Auto mTLS then chooses by the `tls` that was erased. */
  readonly erased?: { readonly tls: ClientTls; readonly place: Place };
  readonly passthrough?: boolean;
}

export function clientPolicyOf(rules: readonly DestinationRule[], port: number, subset?: string): ClientPolicy {
  const top = rules.find(({ trafficPolicy }) => trafficPolicy);
  const base = top?.trafficPolicy ? policyAt(top, top.trafficPolicy, ['spec', 'trafficPolicy'], port) : undefined;
  const found = subsetOf(rules, subset);
  if (!found?.trafficPolicy) return base ?? {};
  const own = policyAt(found.rule, found.trafficPolicy, ['spec', 'subsets', found.index, 'trafficPolicy'], port);
  if (!base) return own;
  const inherited = base.tls && base.place ? { tls: base.tls, place: base.place } : base.erased;
  if (own.isPortLevel) return own.tls ? own : { ...own, erased: own.erased ?? inherited };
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
    erased: !tls && policy.tls ? { tls: policy.tls, place: { resource, path: at } } : undefined,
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
