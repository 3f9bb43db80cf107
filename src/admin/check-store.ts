import { randomUUID } from 'node:crypto';
import { readRecord } from '../ca/context.js';
import { mayCreateFirst, refuseOldRecord } from '../ca/continuity/creation.js';
import type { AuthorityRecord } from '../ca/record.js';
import { listRevocations } from '../revocation/revocations.js';
import { type Finding, runCheck } from '../runtime/health.js';
import { PROBE_KIND } from '../store/bookkeeping.js';
import type { AdminContext } from './context.js';

/** Whether the store is whole, and can be read and written. */
export async function checkStore(context: AdminContext): Promise<{ record?: AuthorityRecord; finding: Finding }> {
  const { config, store, ledger } = context;
  let record: AuthorityRecord | undefined;

  async function usable(): Promise<string> {
    record = await readRecord(context);
    await listRevocations(store);
    await Promise.all([store.verify?.(), ledger?.verify?.()]);
    const name = randomUUID();
    const version = await store.put(PROBE_KIND, name, '{"format":1}');
    if (version) await store.delete(PROBE_KIND, name, version);
    return `${config.store.type}: ${record ? `the CA is ${record.phase}` : 'there is no CA in it yet'}`;
  }

  const finding = await runCheck({ name: 'store', run: usable });
  return { record, finding };
}

export async function checkContinuity(context: AdminContext, record: AuthorityRecord | undefined): Promise<string> {
  await (record ? refuseOldRecord(context) : mayCreateFirst(context));
  return record ? 'nothing shows a later CA record' : 'nothing shows an earlier CA';
}
