import { groupBy, unique, uniqueBy } from '../collections.js';
import { formatLabels, selects } from '../model/labels.js';
import type { Converted, Resource, Service } from '../model/mesh.js';
import { parseAll } from '../model/resources.js';
import { fits, glob } from '../rules/pattern.js';
import type { Labels } from '../schemas/common.js';
import { type AccessRule, type RbacConfig, rbacConfig, serviceRole, serviceRoleBinding } from '../schemas/old-kinds.js';
import { type Context, selectingServices, selectorOf } from './context.js';
import { ruleOf } from './role-rule.js';

const GROUP = 'rbac.istio.io';
const fitsAny = (patterns: readonly string[], value = ''): boolean =>
  patterns.some((pattern) => fits(glob(pattern), value));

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

function covers(
  { mode, inclusion, exclusion }: RbacConfig,
  { namespace, host }: Pick<Service, 'namespace' | 'host'>,
): boolean {
  const isIn = ({ namespaces, services }: RbacConfig['inclusion']): boolean =>
    namespaces.includes(namespace) || services.includes(host);
  return mode === 'ON' || (mode === 'ON_WITH_INCLUSION' ? isIn(inclusion) : !isIn(exclusion));
}

function coversNamespace(config: RbacConfig, namespace: string): boolean {
  const hasException =
    config.mode === 'ON_WITH_EXCLUSION' && config.exclusion.services.some((host) => host.split('.')[1] === namespace);
  return covers(config, { namespace, host: '' }) && !hasException;
}

function coverageOf(
  context: Context,
  config: RbacConfig,
  resource: Resource,
): { namespace: string; selector: Labels; name: string }[] {
  const { notes, input } = context;
  const { rootNamespace } = context.config;
  const name = 'deny-by-default';
  if (config.mode === 'ON') {
    notes.push({
      type: 'changed',
      resource,
      message: 'the default denial now applies to gateways too, so each needs an ALLOW',
    });
    return [{ namespace: rootNamespace, selector: {}, name }];
  }
  if (config.mode === 'ON_WITH_EXCLUSION')
    notes.push({
      type: 'changed',
      resource,
      message:
        'an exclusion has no equivalent, so the default denial is written for each namespace in the input, and will not cover others',
    });
  const services = selectingServices(context);
  for (const host of config.mode === 'ON_WITH_INCLUSION' ? config.inclusion.services : [])
    if (!services.some((service) => service.host === host))
      notes.push({
        type: 'lost',
        resource,
        message: `the Service ${host} is not in the input, so there is no selector to write; add it`,
        scope: [],
      });

  const named = [
    ...config.inclusion.namespaces,
    ...context.namespaces.keys(),
    ...input.resources.filter((each) => each !== resource).map(({ namespace }) => namespace),
  ];
  // A policy for the whole root namespace would be one for the whole mesh.
  const whole = unique(named).filter(
    (namespace) => namespace && namespace !== rootNamespace && coversNamespace(config, namespace),
  );
  const single = services.filter((service) => !whole.includes(service.namespace) && covers(config, service));
  return [
    ...whole.map((namespace) => ({ namespace, selector: {}, name })),
    ...single.map(({ namespace, selector, resource }) => ({ namespace, selector, name: `${name}-${resource.name}` })),
  ];
}

/** The pods that a role's rule was for. */
function selectorsOf(context: Context, config: RbacConfig, resource: Resource, rule: AccessRule): Labels[] {
  const { namespace } = resource;
  const constraint = (key: string): string[] | undefined => rule.constraints.find((each) => each.key === key)?.values;
  const allows = (key: string, value: string): boolean => fitsAny(constraint(key) ?? ['*'], value);
  if (!allows('destination.namespace', namespace)) return [];

  const isForAll = (rule.services.length === 0 || rule.services.includes('*')) && !constraint('destination.name');
  const named = selectingServices(context).filter(
    (service) =>
      service.namespace === namespace &&
      (isForAll || fitsAny(rule.services, service.host)) &&
      allows('destination.name', service.resource.name),
  );
  const isWhole = isForAll && coversNamespace(config, namespace) && namespace !== context.config.rootNamespace;
  if (!isWhole && named.length === 0) {
    const message = `no Service in the input matches ${rule.services.join(', ')}, so there is no selector to write; add the Services`;
    context.notes.push({ type: 'lost', resource, message, scope: [] });
  }
  let selectors = isWhole ? [{}] : named.filter((service) => covers(config, service)).map(({ selector }) => selector);

  const workloads = context.workloads.filter((workload) => workload.namespace === namespace);
  for (const { key, values } of rule.constraints) {
    const label = /^destination\.labels\[(.+)\]$/.exec(key)?.[1];
    if (!label) continue;
    const seen = workloads.flatMap(({ labels }) => labels[label] ?? []).filter((value) => fitsAny(values, value));
    const wanted = unique([...values.filter((value) => !value.includes('*')), ...seen]);
    selectors = selectors.flatMap((selector: Labels) =>
      wanted.filter((value) => (selector[label] ?? value) === value).map((value) => ({ ...selector, [label]: value })),
    );
  }
  return uniqueBy(
    constraint('destination.user')
      ? narrowToAccounts(context, resource, selectors, (account) => allows('destination.user', account))
      : selectors,
    formatLabels,
  );
}

/** A selector cannot name a service account, so the labels of the pods that have it stand in. */
function narrowToAccounts(
  { workloads, notes }: Context,
  resource: Resource,
  selectors: readonly Labels[],
  allows: (account: string) => boolean,
): Labels[] {
  notes.push({
    type: 'changed',
    resource,
    message: 'destination.user is written as the labels of the workloads in the input that have that service account',
  });
  return workloads
    .filter(
      ({ namespace, serviceAccount, labels }) =>
        namespace === resource.namespace &&
        allows(serviceAccount) &&
        selectors.some((selector) => selects(selector, labels)),
    )
    .map(({ labels }) =>
      Object.fromEntries(Object.entries(labels).filter(([key]) => !/istio\.io\/|-hash$|pod-name$/.test(key))),
    );
}
