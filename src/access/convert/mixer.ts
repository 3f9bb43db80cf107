import { isFields } from '../manifests/manifest.js';
import type { Converted, Resource } from '../model/mesh.js';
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
  return parseAll(context.input, GROUP, ['rule'], mixerRule).flatMap(([resource, { spec }]) =>
    spec.actions.flatMap(({ handler: handlerName, instances }, index): Converted[] => {
      const from = { resource, path: ['spec', 'actions', index] };
      const alternatives = parseMatch(spec.match);
      const reach = alternatives?.map((comparisons) => scopesOf(context, resource.namespace, comparisons));
      const scope = reach?.every((each) => typeof each !== 'string') ? reach.flat() : undefined;
      const lose = (message: string, checks = true): Converted[] => {
        context.notes.push({ type: checks ? 'lost' : 'changed', ...from, message, scope });
        return [];
      };

      const handler = find(context, resource, handlerName, 'handler', 'compiledAdapter');
      if (!handler) return lose(`the handler ${handlerName} is not in the input; add it`);
      if (handler.type !== 'denier' && handler.type !== 'listchecker') {
        const { replacement, checks } = replacementOf(handler.type);
        return lose(`the adapter ${handler.type} is not converted; its replacement is ${replacement}`, checks);
      }
      if (!alternatives)
        return lose('its match is more than comparisons joined by && and ||, so it must be rewritten by hand');
      const tests =
        handler.type === 'denier' ? [[]] : instances.map((name) => listTest(context, resource, handler.params, name));

      return alternatives.flatMap((comparisons) =>
        tests.flatMap((test) => {
          if (typeof test === 'string') return lose(test);
          const scopes = scopesOf(context, resource.namespace, [...comparisons, ...test]);
          const rule = denyRuleOf(context, [...comparisons, ...test]);
          if (typeof scopes === 'string' || typeof rule === 'string')
            return lose(String(typeof scopes === 'string' ? scopes : rule));
          if ([...comparisons, ...test].some(({ attribute }) => /^source\.(labels|namespace)/.test(attribute)))
            context.notes.push({
              type: 'changed',
              ...from,
              message: 'callers are now known by their identity, which they have only over mTLS',
            });
          return scopes.map(({ namespace, selector }): Converted => {
            return {
              from,
              kind: 'AuthorizationPolicy',
              namespace,
              name: resource.name,
              spec: { selector: selectorOf(selector), action: 'DENY', rules: [rule] },
            };
          });
        }),
      );
    }),
  );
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
