import { NeedsOperator } from '../../runtime/errors.js';
import type { CaContext } from '../context.js';
import type { AuthorityRecord } from '../record.js';
import { objectionsTo, type PeerReport } from './peer-reports.js';
import { signsOfSharing } from './sharing-signs.js';

// CAs that share a root must move to one new root, and in step. Each function here refuses a change that this CA would
// make alone.

const GUIDE = 'see docs/guides/shared-root.md';
const MOVE_TOGETHER =
  'have one new root sign an intermediate for each CA, and name that in authority.next or install it with `castellan intermediate install`';

/** Undefined if the settings say whether the root is shared, or nothing suggests that it is. */
export async function doubtOfSharing(context: CaContext, record: AuthorityRecord): Promise<string | undefined> {
  const signs = context.sharedRoot === undefined ? await signsOfSharing(context, record) : [];
  if (signs.length === 0) return undefined;
  return `another CA may share this root (${signs.join('; ')}), and a rotation here alone would break traffic between the clusters; name the other CAs in rotation.sharedRoot or, if there are none, set that to false; ${GUIDE}`;
}

async function refuseInDoubt(context: CaContext, record: AuthorityRecord): Promise<void> {
  const doubt = await doubtOfSharing(context, record);
  if (doubt) throw new NeedsOperator(doubt);
}

/** To publish a root harms nobody, but no peer could ever sign under one that we make. */
export async function refuseLoneStart(context: CaContext, record: AuthorityRecord, makesRoot: boolean): Promise<void> {
  const { sharedRoot } = context;
  await refuseInDoubt(context, record);
  if (!sharedRoot || !makesRoot) return;
  throw new NeedsOperator(
    `the root is shared with ${sharedRoot.peers.join(', ')}, which could not sign under a new root that is made here; ${MOVE_TOGETHER}; ${GUIDE}`,
  );
}

/** For a switch, a finish or an abort. */
export async function refuseLoneStep(
  context: CaContext,
  step: { readonly before: AuthorityRecord; readonly after: AuthorityRecord },
  reports: readonly PeerReport[] | undefined,
): Promise<void> {
  const { sharedRoot } = context;
  const aborts = step.after.abortedAt !== step.before.abortedAt;
  // An abort is the way back to the root that the others may have.
  if (!sharedRoot) return aborts ? undefined : refuseInDoubt(context, step.before);
  const command = `castellan rotate ${aborts ? 'abort ' : ''}--peers FILE`;
  if (!reports) {
    throw new NeedsOperator(
      `the root is shared with ${sharedRoot.peers.join(', ')}, so this step needs their reports; collect \`castellan rotate report\` from each, and run \`${command}\`; ${GUIDE}`,
    );
  }
  const objections = objectionsTo(step, sharedRoot, reports, context.timing());
  if (objections.length === 0) return;
  throw new NeedsOperator(
    `this step could break traffic between the clusters, since ${objections.join(', and ')}; once that has changed, run \`${command}\` with new reports`,
  );
}

/** For files or an upstream that have moved to another root. Nobody is there to bring the peers' reports. */
export async function refuseLoneMove(context: CaContext, record: AuthorityRecord): Promise<void> {
  const { sharedRoot } = context;
  await refuseInDoubt(context, record);
  if (sharedRoot) throw new NeedsOperator(`the root is shared with ${sharedRoot.peers.join(', ')}`);
}

/**
 * An emergency waits for no peer. It is refused only if it would make a root that no peer can follow it to, and `alone`
 * overrides even that. Gives what the other CAs must do, if there may be any.
 */
export async function vetSharedEmergency(
  context: CaContext,
  record: AuthorityRecord,
  { makesRoot, alone }: { readonly makesRoot: boolean; readonly alone?: boolean },
): Promise<string | undefined> {
  const { sharedRoot } = context;
  const signs = sharedRoot === undefined && !alone ? await signsOfSharing(context, record) : [];
  if (!sharedRoot && signs.length === 0) return undefined;
  const sharing = sharedRoot
    ? `the root is shared with ${sharedRoot.peers.join(', ')}`
    : `another CA may share this root (${signs.join('; ')})`;
  if (makesRoot && !alone) {
    throw new NeedsOperator(
      `${sharing}, and a new root that is made here would cut this cluster off from the others; ${MOVE_TOGETHER}, or add --alone to accept that; ${GUIDE}`,
    );
  }
  return `${sharing}; until every CA has made the same move, its cluster trusts the dropped root and cannot reach this one`;
}
