import { memoize } from '../collections.js';
import type { PolicyRules } from '../rules/chain.js';
import { ALWAYS, all, type Condition, matchesIn, NEVER } from '../rules/condition.js';
import type { Message } from './config.js';
import { isOfCaller, matcherOf } from './matchers.js';

/** Envoy's two trees have one shape, under different names. */
const PRINCIPALS = { all: 'and_ids', any: 'or_ids', not: 'not_id', list: 'ids' };
const PERMISSIONS = { all: 'and_rules', any: 'or_rules', not: 'not_rule', list: 'rules' };

function treeOf(condition: Condition, names: typeof PRINCIPALS): Message {
  const joined = (type: 'all' | 'any', parts: Message[]): Message =>
    parts.length > 1 ? { [names[type]]: { [names.list]: parts } } : (parts[0] as Message);
  if (condition === ALWAYS) return { any: true };
  switch (condition.type) {
    case 'term':
      return treeOf(condition.of, names);
    case 'not':
      return { [names.not]: treeOf(condition.of, names) };
    case 'match':
      return joined(
        'any',
        condition.patterns.map((pattern) => matcherOf(condition.attribute, pattern)),
      );
  }
  return joined(
    condition.type,
    condition.of.map((part) => treeOf(part, names)),
  );
}

const conjunctsOf = (condition: Condition): readonly Condition[] =>
  condition.type === 'all' ? condition.of.flatMap(conjunctsOf) : [condition];

/** One RBAC policy. A token's claims are in `from`, beside the caller's own attributes; Envoy tests them on either side. */
export const rbacPolicy = memoize((condition: Condition): Message => {
  const conjuncts = conjunctsOf(condition);
  const ofCaller = conjuncts.filter((part) => matchesIn(part).some(({ attribute }) => isOfCaller(attribute)));
  return {
    principals: [treeOf(all(ofCaller), PRINCIPALS)],
    permissions: [treeOf(all(conjuncts.filter((part) => !ofCaller.includes(part))), PERMISSIONS)],
  };
});

/** Under Istio's names, which the access log shows. */
export function rbacPolicies(policies: readonly PolicyRules[]): Record<string, Message> {
  const named: Record<string, Message> = {};
  for (const { policy, rules } of policies)
    for (const { rule, condition } of rules.filter(({ condition }) => condition !== NEVER)) {
      let name = `ns[${policy.namespace}]-policy[${policy.resource.name}]-rule[${rule.index}]`;
      // Policies that were converted from an old kind go by its name, and several may share one.
      while (name in named) name += '+';
      named[name] = rbacPolicy(condition);
    }
  return named;
}
