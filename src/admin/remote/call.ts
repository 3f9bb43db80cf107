import { z } from 'zod';
import type { Audit } from '../../audit/log.js';
import { parseCertificate } from '../../pki/certificate.js';
import { orUnavailable, refusal } from '../../protocol/reasons.js';
import { listRevocations, subjectOf } from '../../revocation/revocations.js';
import { Refusal, UsageError } from '../../runtime/errors.js';
import { findLineage } from '../../store/ledger.js';
import type { Authenticated, Authenticator } from '../../verifiers/authenticator.js';
import type { Credentials } from '../../verifiers/verifier.js';
import type { AdminContext } from '../context.js';
import { isOperation, operationNamed } from '../operations.js';
import { authorise, type Permissions } from './authorise.js';
import { type CallAudit, callAudit } from './call-audit.js';

/** A call to the admin service, as it came. */
export interface AdminCall {
  readonly requestId: string;
  readonly credentials: Credentials;
  readonly operation: string;
  /** JSON. */
  readonly input: string;
}

export interface RemoteAdmin {
  isEnabled(): boolean;
  /** Throws a `Refusal` if the caller may not do this, and otherwise whatever the operation throws. */
  call(call: AdminCall): Promise<unknown>;
}

export interface RemoteAdminParts {
  readonly authenticator: Authenticator;
  readonly auditLog: Audit;
  /** As they are now. */
  permissions(): Permissions;
}

export function remoteAdmin(context: AdminContext, parts: RemoteAdminParts): RemoteAdmin {
  const { authenticator, auditLog, permissions } = parts;

  /** The whole of a call, top to bottom. */
  async function handle({ credentials, operation: name, input: json }: AdminCall, audit: CallAudit): Promise<unknown> {
    const caller = await authenticate(credentials);
    Object.assign(audit.by, { caller: caller.id, principal: caller.principal });
    if (!isOperation(name)) throw new UsageError('the server does not know this operation; upgrade it');
    const operation = operationNamed(name);
    // Before the role is checked, so that a refusal's line says what was asked for.
    const input = parseInput(operation.input, json);
    audit.describe(input);
    const current = permissions();
    const { role, scope } = authorise(caller.id, operation.roles, current);
    audit.by.role = role;
    const config = { ...context.config, policy: current.policy };
    return operation.run({ ...context, config, scope, audit: audit.sink }, input);
  }

  /** Only an SVID will do. The replica's own copy of the revocations may be behind, so the store is asked too. */
  async function authenticate(credentials: Credentials): Promise<Authenticated> {
    const [leaf] = credentials.certificates();
    const caller = leaf && (await authenticator.authenticate({ ...credentials, token: undefined }));
    if (!leaf || caller?.verifier !== 'client-certificate') {
      throw refusal('credential_missing', 'an admin must call with a client certificate from this CA');
    }
    const [revocations, lineage] = await orUnavailable('revocations_unavailable', 'revocations cannot be read', () =>
      Promise.all([listRevocations(context.store), findLineage(context.ledger, parseCertificate(leaf).serial)]),
    );
    if (revocations.some((entry) => [caller.id, lineage].includes(subjectOf(entry)))) {
      throw refusal('revoked', 'the caller has been revoked');
    }
    return caller;
  }

  return {
    isEnabled: () => permissions().roles.length > 0,
    async call(call) {
      const audit = callAudit(auditLog, call);
      try {
        const result = await handle(call, audit);
        audit.done();
        return result;
      } catch (error) {
        if (error instanceof Refusal) audit.refused(error);
        else audit.failed(error);
        throw error;
      }
    },
  };
}

/** Its errors name the field and not the value, which may be a secret that was pasted by mistake. */
function parseInput(schema: z.ZodType<object>, json: string): object {
  try {
    return schema.parse(JSON.parse(json));
  } catch (error) {
    const [field] = error instanceof z.ZodError ? (error.issues[0]?.path ?? []) : [];
    const what = field === undefined ? 'the arguments' : `the argument ${String(field)}`;
    throw new UsageError(
      `the server cannot use ${what}; correct that or, if this command is newer, upgrade the server`,
    );
  }
}
