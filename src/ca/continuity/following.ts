import { NeedsOperator } from '../../runtime/errors.js';
import type { CaContext } from '../context.js';
import { AUTHORITY_NAME, type AuthorityRecord, anchorsOf, authorityRecords } from '../record.js';
import { covering, relate } from './ancestry.js';
import { FORK_TOPIC, RUNBOOK, reportLoss } from './incidents.js';

/** What one process knows of the CA, whatever the store goes on to say. */
export interface RecordMemory {
  /** The latest version of the record that it has read or written. */
  held?: AuthorityRecord;
  /** The store has a fork, or another CA. Until a person decides, this process writes and publishes nothing. */
  forked?: boolean;
}

type Following = Pick<CaContext, 'store' | 'memory' | 'problems'>;

/**
 * Changes the record by compare-and-swap. `change` may run several times, and returns its argument to write nothing.
 * It is never given a record older than the one that this process holds: that one is written back instead.
 */
export async function updateRecord(
  context: Following,
  change: (record: AuthorityRecord) => AuthorityRecord | Promise<AuthorityRecord>,
): Promise<AuthorityRecord> {
  const { store, memory, problems } = context;
  let loss: string | undefined;
  const { value } = await authorityRecords(store).update(AUTHORITY_NAME, (stored) => {
    const record = reconcile(context, stored);
    loss = record === stored ? undefined : stored ? `had gone back, to epoch ${stored.epoch}` : 'was missing';
    return change(record);
  });
  // Only now is it known: a read that was merely overtaken by a later one fails its compare-and-swap.
  if (loss)
    reportLoss(problems, 'record', `the store's CA record ${loss}, and epoch ${value.epoch} has been written back`);
  const { held } = memory;
  if (!held || relate(held, value) === 'descendant') memory.held = held ? covering(value, held) : value;
  return value;
}

function reconcile({ memory, problems }: Following, stored: AuthorityRecord | undefined): AuthorityRecord {
  const { held } = memory;
  if (!held) {
    if (stored) return stored;
    throw new NeedsOperator(`the CA record has gone from the store; ${RUNBOOK}`);
  }
  const relation = stored && relate(held, stored);
  memory.forked = relation === 'fork';
  if (stored && memory.forked) {
    // An emergency on the other branch says that a key is stolen, and that holds on this one too.
    memory.held = {
      ...held,
      distrusted: [...new Set([...held.distrusted, ...stored.distrusted.filter(isRootOf(held))])],
    };
    const fork = forkError(held, stored);
    problems.report(FORK_TOPIC, fork);
    throw fork;
  }
  problems.clear(FORK_TOPIC);
  if (!stored) return held;
  return relation === 'descendant' ? covering(stored, held) : covering(held, stored);
}

const isRootOf =
  ({ current, other }: AuthorityRecord) =>
  (caId: string): boolean =>
    current.anchors.includes(caId) || (other?.anchors.includes(caId) ?? false);

function forkError(held: AuthorityRecord, stored: AuthorityRecord): NeedsOperator {
  const describe = ({ epoch, phase, current }: AuthorityRecord): string =>
    `epoch ${epoch}, ${phase}, under ${anchorsOf(current).map(({ name }) => `"${name}"`)}`;
  return new NeedsOperator(
    `the store's CA record (${describe(stored)}) is a fork of this replica's (${describe(held)}), or another CA's; this replica signs from its own and changes nothing; before restarting it, ${RUNBOOK}`,
  );
}
