import type { CaContext } from '../ca/context.js';
import { requireRecord } from '../ca/continuity/creation.js';
import { enrolments } from '../enrolment/enrolments.js';
import { joinTokens } from '../enrolment/join-tokens.js';
import { type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import {
  listRevocations,
  MAX_REVOCATION_BYTES,
  type Revocation,
  revoke,
  undoRevocation,
} from '../revocation/revocations.js';
import { UsageError } from '../runtime/errors.js';
import { inSlices, mapInSlices } from '../runtime/slices.js';
import { formatTime } from '../runtime/time.js';
import { findLineage } from '../store/ledger.js';
import { recordsWhere } from '../store/sweep.js';
import { audited } from './audited.js';
import type { Using } from './context.js';
import { requireInScope } from './scope.js';

/** An identity, or the machine that holds a certificate. */
export type RevocationTarget =
  { readonly id: SpiffeId; readonly serial?: undefined } | { readonly id?: undefined; readonly serial: string };

export const MAX_REASON = 200;

/** The ID whose certificates a revocation stops. Undefined for a serial that nothing on record has. */
async function identityOf(
  { store, ledger }: Using<'store' | 'ledger'>,
  { id, serial, lineage }: { id?: string; serial?: string; lineage?: string },
): Promise<string | undefined> {
  if (!serial || !lineage) return id;
  return (await enrolments(store).get(lineage))?.value.id ?? (await ledger?.find({ serial, limit: 1 }))?.[0]?.id;
}

async function requireTargetInScope(context: Using<'store' | 'ledger' | 'scope'>, { id, serial }: RevocationTarget) {
  if (!context.scope) return;
  const lineage = serial && (await findLineage(context.ledger, serial));
  requireInScope(context.scope, await identityOf(context, { id, serial, lineage }), id ?? `certificate ${serial}`);
}

function summarise({ by, target, lineage, reason, revokedAt }: Revocation) {
  const subject: { id?: string; serial?: string } = { [by]: target };
  return { ...subject, lineage, reason, revokedAt: formatTime(revokedAt) };
}

export async function listRevoked(context: Using<'store' | 'ledger' | 'scope'>) {
  const { store, scope } = context;
  const entries = await mapInSlices(await listRevocations(store), summarise);
  if (!scope) return entries;
  const visible: typeof entries = [];
  for await (const entry of inSlices(entries)) {
    const id = await identityOf(context, entry);
    if (id && scope(id)) visible.push(entry);
  }
  return visible;
}

/** `force` takes a serial that the ledger does not have. An ID that is not `known` is revoked too, as it may yet be used. */
export async function addRevocation(
  context: CaContext & Using<'ledger' | 'config' | 'scope'>,
  request: RevocationTarget & { readonly reason?: string; readonly force?: boolean },
) {
  const { store, ledger, trustDomain, config, clock } = context;
  const { id, serial, reason, force } = request;
  await requireTargetInScope(context, request);
  if (id && trustDomainOf(id) !== trustDomain) throw new UsageError(`${id} is outside trust domain ${trustDomain}`);
  if (id === config.server.id) throw new UsageError(`${id} is the CA's own identity, which no caller can have`);
  if (serial && !ledger && !force && config.authority.mode === 'ra') {
    throw new Error(
      "the upstream picks an RA's serials, and this store has no ledger to link one to its holder, who could go on renewing; revoke by --id",
    );
  }
  // A revocation in a store with no CA record would stop the first start, and have no audit line.
  await requireRecord(context);
  if (serial && ledger && !force && (await ledger.find({ serial, limit: 1 })).length === 0) {
    throw new Error(`the ledger has no certificate ${serial}; check the serial, or add --force to revoke it anyway`);
  }
  const lineage = serial && (await findLineage(ledger, serial));
  const target = id ?? serial;
  const known = await isKnown(context, { id, serial, lineage });
  // An enroller must not be able to fill the list, and so keep an operator from revoking it.
  const room = context.scope ? MAX_REVOCATION_BYTES / 2 : MAX_REVOCATION_BYTES;
  const entry = await audited(context, { command: 'revoke', id, serial, lineage, reason, known }, () =>
    revoke(store, { by: id ? 'id' : 'serial', target, lineage, reason, revokedAt: clock() }, room),
  );
  const notes: string[] = [];
  if (id && !known) {
    const searched = ledger
      ? 'no certificate in the ledger, enrolled machine or join token'
      : 'this store keeps no ledger, and no enrolled machine or join token';
    notes.push(`${searched} has this ID. If it is mistyped, lift it with --undo and revoke the right one`);
  }
  if (lineage && !(await enrolments(store).get(lineage))) {
    notes.push('its holder is not an enrolled machine. If it has a token that still works, revoke by --id too');
  }
  return { ...summarise(entry), known, notes };
}

async function isKnown(
  { store, ledger }: Using<'store' | 'ledger'>,
  { id, serial, lineage }: { id?: string; serial?: string; lineage?: string },
): Promise<boolean> {
  if ((await ledger?.find({ id, serial, limit: 1 }))?.length) return true;
  if (lineage) return (await enrolments(store).get(lineage)) !== undefined;
  const hasId = (holder: { id: string }): boolean => holder.id === id;
  if ((await recordsWhere(enrolments(store), hasId)).length > 0) return true;
  return (await recordsWhere(joinTokens(store), hasId)).length > 0;
}

export async function liftRevocation(context: Using<'store' | 'ledger' | 'audit' | 'scope'>, target: RevocationTarget) {
  const { id, serial } = target;
  await requireTargetInScope(context, target);
  const lineage = serial && (await findLineage(context.ledger, serial));
  await audited(context, { command: 'revoke --undo', id, serial, lineage }, () =>
    undoRevocation(context.store, { target: id ?? serial, lineage }),
  );
  return { id, serial, undone: true };
}
