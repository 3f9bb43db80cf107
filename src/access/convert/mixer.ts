import { isFields } from '../manifests/manifest.js';
import type { Converted, Place, Resource } from '../model/mesh.js';
import { parseAll } from '../model/resources.js';
import { listChecker, mixerRule } from '../schemas/old-kinds.js';
import { type Context, selectorOf } from './context.js';
import { denyRuleOf, scopesOf } from './mixer-denial.js';
import { type Comparison, parseAttribute, parseMatch } from './mixer-expression.js';

const GROUP = 'config.istio.io';
const RATE_LIMIT = "Envoy's local or global rate limiting";
const CUSTOM = 'a CUSTOM AuthorizationPolicy and an external authorizer';
const TELEMETRY =
  /^(prometheus|stdio|fluentd|statsd|dogstatsd|stackdriver|cloudwatch|circonus|signalfx|solarwinds|zipkin|kubernetesenv|noop)$/;

/** What took the place of an adapter that is not converted, and whether it could refuse a call. */
function replacementOf(adapter: string): { replacement: string; checks: boolean } {
  if (/quota$/.test(adapter)) return { replacement: RATE_LIMIT, checks: false };
  if (TELEMETRY.test(adapter))
    return { replacement: 'the Telemetry API, and for auditing an AUDIT policy with access logs', checks: false };
  return { replacement: adapter === 'rbac' ? 'AuthorizationPolicy' : CUSTOM, checks: true };
}

/** `denier` and static lists become DENY policies. Every other adapter is named with its replacement. */
export function convertMixer(context: Context): Converted[] {
  return parseAll(context.input, GROUP, ['rule'], mixerRule).flatMap(([resource, { spec }]) => {
    const alternatives = parseMatch(spec.match);
    const reach = alternatives?.map((comparisons) => scopesOf(context, resource.namespace, comparisons));
    const scope = reach?.every((each) => typeof each !== 'string') ? reach.flat() : undefined;
    return spec.actions.flatMap((action, index) => {
      const from = { resource, path: ['spec', 'actions', index] };
      const results = convertAction(context, from, action, alternatives);
      for (const message of results.filter((result) => typeof result === 'string'))
        context.notes.push({ type: 'lost', ...from, message, scope });
      return results.filter((result) => typeof result !== 'string');
    });
  });
}

/** A policy for each part of an action that can be converted, and the reason for each that cannot. */
function convertAction(
  context: Context,
  from: Place,
  action: { handler: string; instances: string[] },
  alternatives: Comparison[][] | undefined,
): (Converted | string)[] {
  const handler = find(context, from.resource, action.handler, 'handler', 'compiledAdapter');
  if (!handler) return [`the handler ${action.handler} is not in the input; add it`];
  if (handler.type !== 'denier' && handler.type !== 'listchecker') {
    const { replacement, checks } = replacementOf(handler.type);
    const message = `the adapter ${handler.type} is not converted; its replacement is ${replacement}`;
    if (!checks) context.notes.push({ type: 'changed', ...from, message });
    return checks ? [message] : [];
  }
  if (!alternatives) return ['its match is more than comparisons joined by && and ||, so it must be rewritten by hand'];
  const tests =
    handler.type === 'denier'
      ? [[]]
      : action.instances.map((name) => listTest(context, from.resource, handler.params, name));
  return tests.flatMap((test) =>
    typeof test === 'string'
      ? test
      : alternatives.flatMap((comparisons) => denialsOf(context, from, [...comparisons, ...test])),
  );
}

function denialsOf(context: Context, from: Place, comparisons: readonly Comparison[]): (Converted | string)[] {
  const scopes = scopesOf(context, from.resource.namespace, comparisons);
  if (typeof scopes === 'string') return [scopes];
  return scopes.map((scope) => {
    const rule = denyRuleOf(context, scope, comparisons);
    if (typeof rule === 'string') return rule;
    if (comparisons.some(({ attribute }) => /^source\.(labels|namespace)/.test(attribute)))
      context.notes.push({
        type: 'changed',
        ...from,
        message: 'callers are now known by their identity, which they have only over mTLS',
      });
    const spec = { selector: selectorOf(scope.selector), action: 'DENY', rules: [rule] };
    return { from, kind: 'AuthorizationPolicy', namespace: scope.namespace, name: from.resource.name, spec };
  });
}

/** Finds `NAME`, `NAME.KIND` or `NAME.KIND.NAMESPACE`. Before Istio 1.1, each adapter and template was a kind of its own. */
function find(
  { input }: Context,
  rule: Resource,
  reference: string,
  generic: string,
  typeField: string,
): { type: string; params: unknown } | undefined {
  const names = ({ name, kind, namespace }: Resource): string[] => [
    `${name}.${kind}.${namespace}`,
    ...(kind === generic ? [`${name}.${namespace}`] : []),
    ...(namespace === rule.namespace ? [`${name}.${kind}`, kind === generic ? name : ''] : []),
  ];
  const found = input.resources.find((resource) => resource.group === GROUP && names(resource).includes(reference));
  const spec = isFields(found?.value.spec) ? found.value.spec : {};
  if (found?.kind !== generic) return found && { type: found.kind, params: spec };
  return { type: String(spec[typeField] ?? spec.adapter ?? spec.template), params: spec.params };
}

/** The comparison under which a list refuses a call, or why there is none. */
function listTest(context: Context, rule: Resource, params: unknown, instanceName: string): Comparison[] | string {
  const list = listChecker.safeParse(params ?? {}).data;
  const instance = find(context, rule, instanceName, 'instance', 'compiledTemplate')?.params;
  if (!isFields(instance)) return `the instance ${instanceName} is not in the input; add it`;
  const attribute = parseAttribute(String(instance.value));
  if (!attribute)
    return `the value of the instance ${instanceName} is more than one attribute, so it must be rewritten by hand`;
  if (!list || list.providerUrl || list.overrides.length === 0)
    return `its list is not written in the handler; the replacement is ${CUSTOM}`;
  if (!['STRINGS', 'IP_ADDRESSES'].includes(list.entryType))
    return `a list of ${list.entryType} has no equivalent; write out the values`;
  return [{ attribute, values: list.overrides, negated: !list.blacklist }];
}
