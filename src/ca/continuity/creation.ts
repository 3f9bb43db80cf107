import { setTimeout as sleep } from 'node:timers/promises';
import { auditedCertificate } from '../../audit/certificate.js';
import { explain, NeedsOperator, UsageError } from '../../runtime/errors.js';
import { SECOND } from '../../runtime/time.js';
import { type CaContext, readRecord } from '../context.js';
import { keyName } from '../keys/key-names.js';
import { AUTHORITY_NAME, type AuthorityRecord, authorityRecords, type Generation, rootsOf } from '../record.js';
import { first } from '../transitions.js';
import { updateRecord } from './following.js';
import { RUNBOOK } from './incidents.js';
import { setMarker } from './marker.js';
import { type Origin, witnessesOfEarlierCa, witnessesOfLaterRecord } from './witnesses.js';

// A CA is made once. A mesh survives a CA that is down, but not one that comes back as another.

/** Longer than a running replica takes to write its record back, or a command from making a key to recording it. */
const SETTLING_TIME = 1.5 * SECOND;

/** Like {@link ensureRecord}, for commands that only look: they create no root. */
export async function requireRecord(context: CaContext): Promise<AuthorityRecord> {
  if (!context.source.create) return ensureRecord(context);
  const record = await existingRecord(context);
  if (record) return record;
  await refuseSecondCa(context, 'created');
  const command = context.mayCreate ? 'serve' : 'init';
  throw new Error(`there is no CA in this store yet; \`castellan ${command}\` creates one`);
}

/** The record, made first if there has never been one. Of several processes that race, all end with the winner's. */
export async function ensureRecord(context: CaContext): Promise<AuthorityRecord> {
  const existing = await existingRecord(context);
  if (existing) return existing;
  const { store, source, clock, maxTtl } = context;
  if (!(await mayCreateFirst(context))) return ensureRecord(context);
  // Supplied roots may have been in use before us, by istiod for one, and those leaves must be waited for too.
  const [generation, horizon] = source.create
    ? [await source.create(await keyName(store, 1), { existing: true }), 0]
    : [(await source.snapshot?.())?.generation, clock() + maxTtl];
  if (!generation) {
    throw new UsageError(
      'no intermediate is installed; set authority.directory, or run `castellan intermediate csr` or `castellan import istio`',
    );
  }
  return (await createRecord(context, generation, horizon)) ?? ensureRecord(context);
}

async function existingRecord(context: CaContext): Promise<AuthorityRecord | undefined> {
  return context.memory.held ? updateRecord(context, (record) => record) : readRecord(context);
}

/** Throws unless the configured source may set up a CA here. False if another process has just done so. */
export async function mayCreateFirst(context: CaContext): Promise<boolean> {
  const { source, mayCreate } = context;
  if (!(await refuseSecondCa(context, source.create ? 'created' : source.snapshot ? 'supplied' : 'installed')))
    return false;
  if (mayCreate || !source.create) return true;
  throw new NeedsOperator(
    `there is no CA in this store, and authority.create is false; for a first CA run \`castellan init\` or \`castellan import istio\`, and if there was one, ${RUNBOOK}`,
  );
}

/** Throws if there is no CA record, but a witness of one. False if there is a record by now. */
export async function refuseSecondCa(context: CaContext, origin: Origin): Promise<boolean> {
  const witnesses = await witnessesOfEarlierCa(context, origin);
  if (witnesses.length === 0) return true;
  if (await readRecord(context)) return false;
  throw new NeedsOperator(
    `the store has no CA record, but this is not a first start: ${witnesses.join('; ')}. A new root would cut the mesh off, so restore the store from a backup with \`castellan restore\`, or give the earlier CA up with \`castellan recover --start-over\`; ${RUNBOOK}`,
  );
}

/** Writes the first record, once {@link refuseSecondCa} has let it. Gives undefined if there is one already. */
export async function createRecord(
  { store, trustDomain, clock, log, audit }: CaContext,
  generation: Generation,
  horizon: number,
): Promise<AuthorityRecord | undefined> {
  const record = first(trustDomain, generation, horizon, clock());
  if (!(await authorityRecords(store).put(AUTHORITY_NAME, record))) return undefined;
  await setMarker(store, 'in-use');
  log.info({ roots: rootsOf(generation).map(({ name }) => name) }, 'set up a new CA');
  await audit.record({
    audit: 'ca-created',
    mode: generation.mode,
    roots: rootsOf(generation).map(auditedCertificate),
  });
  return record;
}

/** Throws if the store was rolled back before this process first read it. Later, it has its own record to go by. */
export async function refuseOldRecord(context: CaContext, settlingTime = SETTLING_TIME): Promise<void> {
  const record = context.memory.held ? undefined : await readRecord(context);
  const witnesses = record ? await witnessesOfLaterRecord(context, record) : [];
  if (witnesses.length === 0) return;
  if (settlingTime > 0) return sleep(settlingTime).then(() => refuseOldRecord(context, 0));
  throw new NeedsOperator(
    `the store's CA record, at epoch ${record?.epoch}, is an old copy: ${witnesses.join('; ')}. Its roots may have been replaced or stolen since, so put the latest state back, run \`castellan rotate emergency\`, or accept it with \`castellan recover --keep store\`; ${RUNBOOK}`,
  );
}

/** What {@link refuseOldRecord} would say, for a command that a person needs in order to decide. */
export function oldRecordWarnings(context: CaContext): Promise<string[]> {
  return refuseOldRecord(context).then(
    () => [],
    (error: unknown) => [
      error instanceof NeedsOperator ? error.message : `the CA record may be old: ${explain(error)}`,
    ],
  );
}
