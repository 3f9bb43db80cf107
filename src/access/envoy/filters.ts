import type { Chain, PolicyRules } from '../rules/chain.js';
import { extension, type Message } from './config.js';
import { rbacPolicies } from './rbac.js';

export type Layer = 'http' | 'network';

/** Rules that decide nothing. The name of one that matches is left in the metadata, under `shadowKey`. */
export type Shadow = 'custom' | 'audit' | 'dry_run_deny' | 'dry_run_allow';

export const rbacNamespace = (layer: Layer): string => `envoy.filters.${layer}.rbac`;
export const shadowKey = (shadow: Shadow, what: 'effective_policy_id' | 'engine_result'): string =>
  `${shadow}_shadow_${what}`;

export function rbacFilter(layer: Layer, name: string, fields: Message): Message {
  const stats = layer === 'network' ? { stat_prefix: name } : {};
  return extension(name, `filters.${layer}.rbac.v3.RBAC`, { ...stats, ...fields });
}

export function shadowFilter(layer: Layer, shadow: Shadow, policies: readonly PolicyRules[]): Message[] {
  if (policies.length === 0) return [];
  const rules = { action: shadow === 'dry_run_allow' ? 'ALLOW' : 'DENY', policies: rbacPolicies(policies) };
  return [rbacFilter(layer, shadow, { shadow_rules: rules, shadow_rules_stat_prefix: `${shadow}_` })];
}

/** What follows CUSTOM and JWT in a chain. Those that only report come first, so that they see refused calls too. */
export function authorizationFilters(layer: Layer, { audit, dryRun, deny, allow }: Chain): Message[] {
  const tried = (isAllow: boolean): PolicyRules[] =>
    dryRun.filter(({ policy }) => (policy.action === 'ALLOW') === isAllow);
  const enforcing = (action: string, policies: readonly PolicyRules[]): Message[] =>
    policies.length === 0
      ? []
      : [rbacFilter(layer, action.toLowerCase(), { rules: { action, policies: rbacPolicies(policies) } })];
  return [
    ...shadowFilter(layer, 'audit', audit),
    ...shadowFilter(layer, 'dry_run_deny', tried(false)),
    ...shadowFilter(layer, 'dry_run_allow', tried(true)),
    ...enforcing('DENY', deny),
    ...enforcing('ALLOW', allow),
  ];
}
