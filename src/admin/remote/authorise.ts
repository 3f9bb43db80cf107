import type { Rule } from '../../issuance/rules.js';
import type { SpiffeId } from '../../pki/spiffe-id.js';
import type { IdPattern } from '../../protocol/id-pattern.js';
import { covers, intersect } from '../../protocol/id-pattern-sets.js';
import { refusal } from '../../protocol/reasons.js';
import type { Scope } from '../scope.js';
import type { Role, RoleGrant } from './roles.js';

/** What decides who may do what. Both can change while the server runs. */
export interface Permissions {
  readonly roles: readonly RoleGrant[];
  readonly policy: readonly Rule[];
}

/** The role under which `caller` may do what needs one of `allowed`, and an enroller's scope. Throws a `Refusal`. */
export function authorise(
  caller: SpiffeId,
  allowed: readonly Role[],
  permissions: Permissions,
): { role: Role; scope?: Scope } {
  const held = permissions.roles.filter(({ id }) => id.match(caller));
  const usable = (role: Role): boolean => allowed.includes(role) && held.some((grant) => grant.role === role);
  if (usable('operator')) return { role: 'operator' };
  if (usable('viewer')) return { role: 'viewer' };
  if (usable('enroller')) return { role: 'enroller', scope: enrollerScope(held, permissions) };
  throw refusal('role_denied', `this needs the role ${allowed.join(' or ')} in admin.roles, which ${caller} lacks`);
}

/**
 * The IDs within an enroller's patterns, less those that are worth more than the enroller: one with a wider role, and
 * one that policy lets act for such an ID or for one outside the patterns. Roles go by ID alone, so no attribute or
 * DNS name can confer one.
 */
function enrollerScope(held: readonly RoleGrant[], { roles, policy }: Permissions): Scope {
  const within = held.flatMap((grant) => (grant.role === 'enroller' ? grant.within : []));
  const isWithin = (pattern: IdPattern): boolean => within.some((own) => covers(own, pattern));
  const wider = roles
    .filter((grant) =>
      grant.role === 'enroller' ? !grant.within.every(isWithin) : !held.some(({ role }) => role === grant.role),
    )
    .map(({ id }) => id);
  const leadsOutside = (pattern: IdPattern): boolean =>
    !isWithin(pattern) || wider.some((id) => intersect(id, pattern));
  const escalating = new Set(policy.filter((rule) => actsFor(rule, policy).some(leadsOutside)));

  return (text) => {
    const matches = (pattern: IdPattern) => pattern.match(text as SpiffeId);
    if (!within.some(matches) || wider.some(matches)) return false;
    const rule = escalating.size > 0 && policy.find(({ id }) => matches(id));
    return !(rule && escalating.has(rule));
  };
}

/** The IDs that those under `rule` may act for, then those that these may act for, and so on. */
function actsFor(rule: Rule, policy: readonly Rule[]): IdPattern[] {
  const reached = new Set(rule.mayActFor);
  for (const pattern of reached) {
    for (const next of policy.flatMap(({ id, mayActFor }) => (intersect(id, pattern) ? mayActFor : []))) {
      reached.add(next);
    }
  }
  return [...reached];
}
