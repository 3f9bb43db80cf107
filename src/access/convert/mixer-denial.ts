import { unique } from '../collections.js';
import { selects } from '../model/labels.js';
import type { Workload } from '../model/mesh.js';
import { targetPortOf } from '../model/services.js';
import { fits, glob } from '../rules/pattern.js';
import type { Labels } from '../schemas/common.js';
import { type Context, entryOf, ifAny, selectingServices } from './context.js';
import type { Comparison } from './mixer-expression.js';

export interface Scope {
  readonly namespace: string;
  readonly selector: Labels;
}

const WHEN_KEYS = new Map([
  ...['source.principal', 'source.namespace', 'source.ip', 'destination.ip', 'destination.port'].map(
    (key) => [key, key] as const,
  ),
  ...['request.auth.principal', 'request.auth.audiences', 'request.auth.presenter'].map((key) => [key, key] as const),
  ['source.user', 'source.principal'],
  ['origin.ip', 'source.ip'],
  ['request.useragent', 'request.headers[user-agent]'],
  ['connection.requested_server_name', 'connection.sni'],
]);
const OPERATIONS = new Map([
  ['request.method', ['methods', 'notMethods']],
  ['request.host', ['hosts', 'notHosts']],
  ['request.path', ['paths', 'notPaths']],
  ['request.url_path', ['paths', 'notPaths']],
]);

const labelIn = (attribute: string, side: string): string | undefined =>
  new RegExp(`^${side}\\.labels\\["(.+)"\\]$`).exec(attribute)?.[1];
const holds = ({ values, negated }: Comparison, value = ''): boolean =>
  values.some((each) => fits(glob(each), value)) !== negated;
const isSingle = ({ values, negated }: Comparison): boolean =>
  !negated && values.length === 1 && !values[0]?.includes('*');
const picksServers = ({ attribute }: Comparison): boolean => /^destination\.(labels|namespace|service)/.test(attribute);

/** The workloads whose calls a Mixer rule looked at, or why they cannot be selected. */
export function scopesOf(
  context: Context,
  ruleNamespace: string,
  comparisons: readonly Comparison[],
): Scope[] | string {
  const isMeshWide = ruleNamespace === context.config.rootNamespace;
  let scope: Scope = { namespace: ruleNamespace, selector: {} };
  const onServices: Comparison[] = [];
  for (const comparison of comparisons.filter(picksServers)) {
    const [label, [value = '']] = [labelIn(comparison.attribute, 'destination'), comparison.values];
    if (comparison.attribute.startsWith('destination.service')) onServices.push(comparison);
    else if (!isSingle(comparison)) return `a selector cannot express its test of ${comparison.attribute}`;
    else if (label) scope = { ...scope, selector: { ...scope.selector, [label]: value } };
    else if (isMeshWide || value === ruleNamespace) scope = { ...scope, namespace: value };
    else return [];
  }
  if (onServices.length === 0) return [scope];
  const services = selectingServices(context).filter(({ namespace, host, resource }) => {
    const actual = (attribute: string): string =>
      attribute.endsWith('.name') ? resource.name : attribute.endsWith('.namespace') ? namespace : host;
    const inReach = scope.namespace === context.config.rootNamespace || namespace === scope.namespace;
    return inReach && onServices.every((comparison) => holds(comparison, actual(comparison.attribute)));
  });
  if (services.length === 0) return 'no Service in the input matches it, so there is no selector to write';
  return services.map(({ namespace, selector }) => ({ namespace, selector: { ...selector, ...scope.selector } }));
}

/** The DENY rule for the calls that all the comparisons hold for, or why there is none. */
export function denyRuleOf(context: Context, scope: Scope, comparisons: readonly Comparison[]): object | string {
  const operation: Record<string, readonly string[]> = {};
  const when: object[] = [];
  const onCallers: Comparison[] = [];
  for (const comparison of comparisons.filter((each) => !picksServers(each))) {
    const { attribute, values, negated } = comparison;
    const key = /^request\.(headers|auth\.claims)\[/.test(attribute)
      ? attribute.replaceAll('"', '')
      : WHEN_KEYS.get(attribute);
    const field = OPERATIONS.get(attribute)?.[Number(negated)];
    if (labelIn(attribute, 'source')) onCallers.push(comparison);
    else if (key) when.push({ key, [negated ? 'notValues' : 'values']: values });
    else if (field && (negated || !operation[field])) operation[field] = [...(operation[field] ?? []), ...values];
    else return `an AuthorizationPolicy cannot express its test of ${attribute}`;
  }
  // A test of the request never held on TCP, where a DENY would now drop it and close the port.
  if (comparisons.some(({ attribute }) => attribute.startsWith('request.')))
    operation.notPorts = tcpPortsIn(context, scope);
  const source = onCallers.length > 0 ? sourceOf(context.workloads, onCallers) : {};
  return typeof source === 'string'
    ? source
    : { from: entryOf('source', source), to: entryOf('operation', operation), when: ifAny(when) };
}

function tcpPortsIn({ services, config }: Context, { namespace, selector }: Scope): string[] {
  const ports = services
    .filter((service) => namespace === config.rootNamespace || service.namespace === namespace)
    .flatMap(({ workloads, ports }) =>
      workloads
        .filter(({ labels }) => selects(selector, labels))
        .flatMap((workload) =>
          ports.map((port) => ({ number: targetPortOf(port, workload), isTcp: port.protocol === 'tcp' })),
        ),
    );
  const others = new Set(ports.filter(({ isTcp }) => !isTcp).map(({ number }) => number));
  return unique(ports.filter(({ number }) => number && !others.has(number)).map(({ number }) => String(number)));
}

/** A proxy never sees a caller's labels, so the identities of the workloads that have them stand in. */
function sourceOf(
  workloads: readonly Workload[],
  comparisons: readonly Comparison[],
): Record<string, string[]> | string {
  const isDenied = (labels: Labels): boolean =>
    comparisons.every((each) => holds(each, labels[labelIn(each.attribute, 'source') ?? '']));
  const principalsOf = (denied: boolean): string[] =>
    unique(
      workloads
        .filter(({ labels }) => isDenied(labels) === denied)
        .map(({ identity }) => identity.replace('spiffe://', '')),
    );
  const [denied, others] = [principalsOf(true), principalsOf(false)];
  const shared = denied.find((principal) => others.includes(principal));
  if (shared)
    return `it tells callers apart by label, but some on each side are ${shared}; give them service accounts of their own`;
  const [field, principals] = isDenied({}) ? ['notPrincipals', others] : ['principals', denied];
  return principals.length > 0
    ? { [field]: principals }
    : 'it tells callers apart by label, and no workload in the input has those labels';
}
