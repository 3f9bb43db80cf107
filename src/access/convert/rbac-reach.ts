import { unique, uniqueBy } from '../collections.js';
import { formatLabels, selects } from '../model/labels.js';
import type { Resource, Service } from '../model/mesh.js';
import { fits, glob } from '../rules/pattern.js';
import type { Labels } from '../schemas/common.js';
import type { AccessRule, RbacConfig } from '../schemas/old-kinds.js';
import { type Context, selectingServices } from './context.js';

// The old RBAC kinds named namespaces and Services. This turns those into the pods that they stood for.

const fitsAny = (patterns: readonly string[], value = ''): boolean =>
  patterns.some((pattern) => fits(glob(pattern), value));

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

/** Where RBAC was on, and so denied by default. */
export function coverageOf(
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
      perService: config.exclusion.services.length > 0,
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
export function selectorsOf(context: Context, config: RbacConfig, resource: Resource, rule: AccessRule): Labels[] {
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
