import { enrolments } from '../enrolment/enrolments.js';
import { type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { listRevocations, type Revocation, revoke, undoRevocation } from '../revocation/revocations.js';
import { UsageError } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { findLineage } from '../store/ledger.js';
import type { Using } from './context.js';

/** An identity, or the machine that holds a certificate. */
export type RevocationTarget =
  { readonly id: SpiffeId; readonly serial?: undefined } | { readonly id?: undefined; readonly serial: string };

function summarise({ by, target, lineage, reason, revokedAt }: Revocation) {
  const subject: { id?: string; serial?: string } = { [by]: target };
  return { ...subject, lineage, reason, revokedAt: formatTime(revokedAt) };
}

export async function listRevoked({ store }: Using<'store'>) {
  return (await listRevocations(store)).map(summarise);
}

/** `force` takes a serial that the ledger does not have. */
export async function addRevocation(
  { store, ledger, trustDomain, config, clock }: Using<'store' | 'ledger' | 'trustDomain' | 'config' | 'clock'>,
  { id, serial, reason, force }: RevocationTarget & { readonly reason?: string; readonly force?: boolean },
) {
  if (id && trustDomainOf(id) !== trustDomain) throw new UsageError(`${id} is outside trust domain ${trustDomain}`);
  if (id === config.server.id) throw new UsageError(`${id} is the CA's own identity, which no caller can have`);
  if (serial && ledger && !force && (await ledger.find({ serial, limit: 1 })).length === 0) {
    throw new Error(`the ledger has no certificate ${serial}; check the serial, or add --force to revoke it anyway`);
  }
  if (serial && !ledger && !force && config.authority.mode === 'ra') {
    throw new Error(
      "the upstream picks an RA's serials, and this store has no ledger to link one to its holder, who could go on renewing; revoke by --id",
    );
  }
  const lineage = serial && (await findLineage(ledger, serial));
  const target = id ?? serial;
  const entry = await revoke(store, { by: id ? 'id' : 'serial', target, lineage, reason, revokedAt: clock() });
  const notes =
    lineage && !(await enrolments(store).get(lineage))
      ? ['its holder is not an enrolled machine. If it has a token that still works, revoke by --id too']
      : [];
  return { ...summarise(entry), notes };
}

export async function liftRevocation({ store, ledger }: Using<'store' | 'ledger'>, { id, serial }: RevocationTarget) {
  await undoRevocation(store, { target: id ?? serial, lineage: serial && (await findLineage(ledger, serial)) });
  return { id, serial, undone: true };
}
