import type { Resource } from '../model/mesh.js';
import type { AccessRule, Subject } from '../schemas/old-kinds.js';
import { type Context, entryOf, ifAny } from './context.js';

const SELECTING = /^destination\.(labels\[.+\]|name|namespace|user)$/;
const CONSTRAINTS =
  /^(destination\.(ip|port)|connection\.sni|(request\.headers|experimental\.envoy\.filters\..+)\[.+\])$/;
const PROPERTIES =
  /^(source\.(ip|namespace|principal)|request\.auth\.(principal|audiences|presenter)|request\.(headers|auth\.claims)\[.+\])$/;
const GROUPS = 'request.auth.claims[groups]';

/** One rule of a ServiceRole, for one subject of its binding, as a rule of an AuthorizationPolicy. */
export function ruleOf({ notes }: Context, resource: Resource, rule: AccessRule, subject: Subject): object {
  const changed = (message: string): number => notes.push({ type: 'changed', resource, message });
  const { hosts, notHosts, paths, notPaths, methods, notMethods, ports, notPorts } = rule;
  if (paths.length + notPaths.length > 0) changed('paths were matched with the query, and are now matched without it');

  const constraints = rule.constraints.filter(({ key }) => {
    if (!CONSTRAINTS.test(key) && !SELECTING.test(key))
      changed(`Istio ignored the constraint ${key}, so it is left out`);
    return CONSTRAINTS.test(key);
  });
  const properties = Object.entries(subject.properties).flatMap(([written, value]) => {
    const key = written === 'source.user' ? 'source.principal' : written;
    if (!PROPERTIES.test(key)) changed(`Istio ignored the property ${key}, so it is left out`);
    if (key === 'source.principal' && value === '*')
      changed(
        'source.principal "*" was documented as any authenticated caller but admitted everyone; it now needs an identity',
      );
    if (!PROPERTIES.test(key) || (key === 'source.principal' && value === 'allUsers')) return [];
    return { key, values: [value === 'allAuthenticatedUsers' ? '*' : value] };
  });
  const groups = [
    subject.group && { key: GROUPS, values: [subject.group] },
    subject.groups.length + subject.notGroups.length > 0 && {
      key: GROUPS,
      values: ifAny(subject.groups),
      notValues: ifAny(subject.notGroups),
    },
  ];

  const names = subject.user ? [subject.user === '*' ? 'allUsers' : subject.user] : subject.names;
  const principal = (name: string): string => (name === 'allAuthenticatedUsers' ? '*' : name);
  return {
    from: entryOf('source', {
      principals: names.includes('allUsers') ? [] : names.map(principal),
      notPrincipals: subject.notNames.map(principal),
      namespaces: subject.namespaces,
      notNamespaces: subject.notNamespaces,
      ipBlocks: subject.ips,
      notIpBlocks: subject.notIps,
    }),
    to: entryOf('operation', { hosts, notHosts, ports, notPorts, methods, notMethods, paths, notPaths }),
    when: ifAny([...constraints, ...properties, ...groups.filter(Boolean)]),
  };
}
