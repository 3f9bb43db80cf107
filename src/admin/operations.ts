import { z } from 'zod';
import { peerReport } from '../ca/rotation/peer-reports.js';
import { tokenAttributes } from '../enrolment/attributes.js';
import { MAX_TOKEN_USES } from '../enrolment/join-tokens.js';
import { parseSerial } from '../pki/serial.js';
import { parseIdPattern } from '../protocol/id-pattern.js';
import { LONGEST_DURATION, parsed, spiffeId } from '../runtime/settings.js';
import { SECOND } from '../runtime/time.js';
import { accessStatus } from './access/status.js';
import { trustBundle } from './bundle.js';
import { listCertificates, MAX_CERTIFICATES, showCertificate } from './certificates.js';
import type { AdminContext } from './context.js';
import { MACHINE_FILTERS } from './fleet.js';
import { listHolders } from './holders.js';
import { rotateJwtKey } from './jwt.js';
import { CURSOR, forgetMachines, listMachines } from './machines.js';
import type { Role } from './remote/roles.js';
import { addRevocation, liftRevocation, listRevoked, MAX_REASON } from './revocations.js';
import {
  previewEmergency,
  previewRotation,
  reportToPeers,
  rotate,
  rotateInEmergency,
  showRotation,
} from './rotation.js';
import { caStatus } from './status.js';
import { checkToken, createToken, listTokens, revokeToken } from './tokens.js';

// All that can be done from elsewhere, and by which roles. A local command goes through this table too. Nothing that
// reads or writes a CA key or a file is in it: backup, restore, migrate, import, export, intermediate and recover.

export interface Operation<Input, Result> {
  /** With `enroller`, `run` must keep to `context.scope`. */
  readonly roles: readonly Role[];
  /** Checks what a remote caller sent. It goes in the audit log, so it can hold no secret. */
  readonly input: z.ZodType<Input>;
  run(context: AdminContext, input: Input): Promise<Result>;
}

function operation<Input, Result>(
  roles: readonly Role[],
  input: z.ZodType<Input>,
  run: (context: AdminContext, input: Input) => Promise<Result>,
): Operation<Input, Result> {
  return { roles, input, run };
}

const ANY_ROLE = ['viewer', 'enroller', 'operator'] as const;
const VIEWER = ['viewer', 'operator'] as const;
const ENROLLER = ['enroller', 'operator'] as const;
const OPERATOR = ['operator'] as const;

const nothing = z.strictObject({});
const milliseconds = z.number().min(SECOND).max(LONGEST_DURATION);
const serial = parsed(parseSerial);
const tokenRequest = z.strictObject({
  id: spiffeId,
  ttl: milliseconds.optional(),
  uses: z.int().min(1).max(MAX_TOKEN_USES).optional(),
  attributes: tokenAttributes.optional(),
});
const tokenName = z.strictObject({ name: z.string().regex(/^[0-9a-f]{16}$/) });
const certificateQuery = z.strictObject({
  id: spiffeId.optional(),
  valid: z.boolean().optional(),
  limit: z.int().min(1).max(MAX_CERTIFICATES),
});
const machineQuery = z.strictObject({
  id: parsed((text) => parseIdPattern(text).text).optional(),
  only: z.array(z.enum(MACHINE_FILTERS)).max(MACHINE_FILTERS.length).readonly().optional(),
  after: z.string().regex(CURSOR).optional(),
  limit: z.int().min(1).optional(),
});
const machines = z.union([
  z.strictObject({ name: z.string().regex(/^[\w-]{1,32}$/) }),
  z.strictObject({ idle: milliseconds }),
]);
const idOrSerial = <Shape extends z.ZodRawShape>(rest: Shape) =>
  z.union([z.strictObject({ id: spiffeId, ...rest }), z.strictObject({ serial, ...rest })]);
const revocation = idOrSerial({ reason: z.string().max(MAX_REASON).optional(), force: z.boolean().optional() });
const step = z.strictObject({ dryRun: z.boolean().optional(), peers: z.array(peerReport).optional() });
const emergency = z.strictObject({ keepNew: z.boolean(), alone: z.boolean().optional() });

const rotating = (action: 'step' | 'start' | 'abort') =>
  operation(OPERATOR, step, (context, { dryRun, peers }) =>
    (dryRun ? previewRotation : rotate)(context, action, peers),
  );

export const OPERATIONS = {
  status: operation(VIEWER, nothing, caStatus),
  bundle: operation(ANY_ROLE, nothing, trustBundle),
  'access status': operation(VIEWER, nothing, accessStatus),
  'certs list': operation(VIEWER, certificateQuery, async (context, query) =>
    context.ledger ? await listCertificates(context, query) : await listHolders(context, query),
  ),
  'certs show': operation(VIEWER, z.strictObject({ serial }), (context, input) =>
    showCertificate(context, input.serial),
  ),
  'token list': operation(ANY_ROLE, nothing, listTokens),
  'token check': operation(ENROLLER, tokenRequest, checkToken),
  'token create': operation(ENROLLER, tokenRequest, createToken),
  'token revoke': operation(ENROLLER, tokenName, (context, { name }) => revokeToken(context, name)),
  'machines list': operation(ANY_ROLE, machineQuery, listMachines),
  'machines forget': operation(ENROLLER, machines, forgetMachines),
  'revoke --list': operation(ANY_ROLE, nothing, listRevoked),
  revoke: operation(ENROLLER, revocation, addRevocation),
  'revoke --undo': operation(ENROLLER, idOrSerial({}), liftRevocation),
  'rotate status': operation(VIEWER, nothing, showRotation),
  'rotate report': operation(VIEWER, nothing, reportToPeers),
  rotate: rotating('step'),
  'rotate start': rotating('start'),
  'rotate abort': rotating('abort'),
  'rotate emergency --dry-run': operation(OPERATOR, emergency, previewEmergency),
  'rotate emergency': operation(OPERATOR, emergency.extend({ epoch: z.int() }), rotateInEmergency),
  'jwt rotate': operation(OPERATOR, z.strictObject({ emergency: z.boolean().optional() }), rotateJwtKey),
};

export type OperationName = keyof typeof OPERATIONS;
type Run<Name extends OperationName> = (typeof OPERATIONS)[Name]['run'];

/** Runs an operation, here or on a server. */
export type Admin = <Name extends OperationName>(
  name: Name,
  input: Parameters<Run<Name>>[1],
) => Promise<Awaited<ReturnType<Run<Name>>>>;

export const isOperation = (name: string): name is OperationName => Object.hasOwn(OPERATIONS, name);

export const operationNamed = (name: OperationName): Operation<object, unknown> => OPERATIONS[name];

/** Works on the store itself, with no role needed. */
export function localAdmin(context: AdminContext): Admin {
  return ((name, input) => operationNamed(name).run(context, input)) as Admin;
}
