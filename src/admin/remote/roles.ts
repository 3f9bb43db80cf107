import { z } from 'zod';
import { idPattern } from '../../protocol/id-pattern.js';

const grant = z.discriminatedUnion('role', [
  z.strictObject({ id: idPattern, role: z.enum(['viewer', 'operator']) }),
  z.strictObject({ id: idPattern, role: z.literal('enroller'), within: z.array(idPattern).min(1) }),
]);

export const adminSettings = z.strictObject({ roles: z.array(grant).default([]) });

/** A role, for the IDs that match a pattern. A caller has every grant that matches it. */
export type RoleGrant = z.output<typeof grant>;
export type Role = RoleGrant['role'];

interface RoleContext {
  readonly trustDomain: string;
  readonly verifiers: readonly { readonly type: string }[];
  readonly admin: { readonly roles: readonly RoleGrant[] };
}

/** Reports what is wrong with the roles in the light of the other settings. */
export function checkRoles(
  { trustDomain, verifiers, admin }: RoleContext,
  context: Pick<z.RefinementCtx, 'addIssue'>,
): void {
  const fault = (message: string, ...path: (string | number)[]): void =>
    context.addIssue({ code: 'custom', path: ['admin', 'roles', ...path], message });
  if (admin.roles.length > 0 && !verifiers.some(({ type }) => type === 'client-certificate')) {
    fault('needs the client-certificate verifier, since an admin calls with a certificate; add it to verifiers');
  }
  const foreign = `must be in trust domain ${trustDomain}`;
  for (const [index, entry] of admin.roles.entries()) {
    if (entry.id.trustDomain !== trustDomain) fault(foreign, index, 'id');
    if (entry.role === 'enroller' && entry.within.some((pattern) => pattern.trustDomain !== trustDomain)) {
      fault(foreign, index, 'within');
    }
  }
}
