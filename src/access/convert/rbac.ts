import { groupBy } from '../collections.js';
import { formatLabels } from '../model/labels.js';
import type { Converted } from '../model/mesh.js';
import { parseAll } from '../model/resources.js';
import { rbacConfig, serviceRole, serviceRoleBinding } from '../schemas/old-kinds.js';
import { type Context, selectorOf } from './context.js';
import { coverageOf, selectorsOf } from './rbac-reach.js';
import { ruleOf } from './role-rule.js';

const GROUP = 'rbac.istio.io';

/** An empty ALLOW for whatever RBAC was on for, and an ALLOW for each binding of a role there. */
export function convertRbac(context: Context): Converted[] {
  const { input, notes } = context;
  const roles = new Map(
    parseAll(input, GROUP, ['ServiceRole'], serviceRole).map(([{ id }, { spec }]) => [id, spec.rules]),
  );
  const bindings = parseAll(input, GROUP, ['ServiceRoleBinding'], serviceRoleBinding);
  const configs = parseAll(input, GROUP, ['ClusterRbacConfig', 'RbacConfig'], rbacConfig).filter(
    ([{ name }]) => name === 'default',
  );
  const chosen = configs.find(([{ kind }]) => kind === 'ClusterRbacConfig') ?? configs[0];
  if (!chosen || chosen[1].spec.mode === 'OFF') {
    const message =
      'no ClusterRbacConfig or RbacConfig named default turns RBAC on, so it did nothing and is left out; if there is one, add it to the input';
    for (const [resource] of bindings) notes.push({ type: chosen ? 'changed' : 'lost', resource, message, scope: [] });
    return [];
  }

  const [configResource, { spec: config }] = chosen;
  const isDryRun = config.enforcementMode === 'PERMISSIVE';
  const current = input.resources.find(({ kind }) => kind === 'AuthorizationPolicy');
  if (current) {
    const message = `roles did not apply to a workload that had an AuthorizationPolicy, such as ${current.id}; once converted, they do`;
    notes.push({ type: 'changed', resource: configResource, message });
  }

  const grants = bindings.flatMap(([resource, { spec }]): Converted[] => {
    const roleName = spec.roleRef?.name ?? spec.role;
    const roleId = roleName?.startsWith('/')
      ? `ServiceRole/${context.config.rootNamespace}${roleName}`
      : `ServiceRole/${resource.namespace}/${roleName}`;
    const accessRules = roleName ? roles.get(roleId) : spec.actions;
    if (!accessRules)
      notes.push({
        type: 'lost',
        resource,
        message: `${roleId} is not in the input, so it grants nothing; add the role`,
        scope: [],
      });
    const rules = (accessRules ?? []).flatMap((accessRule) =>
      selectorsOf(context, config, resource, accessRule).flatMap((selector) =>
        // On TCP, each pair of rule and subject was dropped by itself, so each needs a rule of its own.
        spec.subjects.map((subject) => ({ selector, rule: ruleOf(context, resource, accessRule, subject) })),
      ),
    );
    return [...groupBy(rules, ({ selector }) => formatLabels(selector)).values()].map((group) => ({
      from: { resource },
      kind: 'AuthorizationPolicy',
      namespace: resource.namespace,
      name: resource.name,
      dryRun: isDryRun || spec.mode === 'PERMISSIVE',
      spec: { selector: selectorOf(group[0]?.selector ?? {}), action: 'ALLOW', rules: group.map(({ rule }) => rule) },
    }));
  });

  const denials = coverageOf(context, config, configResource).map(({ namespace, selector, name }): Converted => {
    return {
      from: { resource: configResource },
      kind: 'AuthorizationPolicy',
      namespace,
      name,
      dryRun: isDryRun,
      spec: { selector: selectorOf(selector) },
    };
  });
  return [...denials, ...grants];
}
