import type { CaContext } from '../ca/context.js';
import { requireSoundClock } from '../ca/continuity/clock.js';
import { oldRecordWarnings, refuseOldRecord, requireRecord } from '../ca/continuity/creation.js';
import { anchorsOf, generationsOf } from '../ca/record.js';
import { type PeerReport, reportOf } from '../ca/rotation/peer-reports.js';
import type { Step } from '../ca/rotation/planner.js';
import { allHolders } from '../ca/rotation/report.js';
import { newerOf, type Outcome } from '../ca/rotation/rotate.js';
import type { SharedRoot } from '../ca/rotation/settings.js';
import { vetSharedEmergency } from '../ca/rotation/shared-root.js';
import { makesOwnRoot, vetSuccessor } from '../ca/rotation/successor.js';
import { readJwtRecord } from '../jwt/record.js';
import { UsageError } from '../runtime/errors.js';
import { audited } from './audited.js';
import type { Using } from './context.js';
import { holderOverview } from './holders.js';
import { type RotationStatus, rotationStatus, summariseHolder } from './rotation-status.js';

type RotationContext = CaContext & Using<'rotation' | 'ledger'>;
type Taken = NonNullable<Outcome['took']>;

/** `step` is whichever step is due. */
export type RotationAction = 'step' | 'start' | 'abort';

export interface RotationResult extends RotationStatus {
  readonly took: Taken | null;
  /** Only from a dry run. */
  readonly would?: Taken | null;
}

const stepTaken = ({ took }: Outcome) => took !== undefined && { took };

async function resultOf(context: RotationContext, { took, record, missingRoots }: Outcome): Promise<RotationResult> {
  return { took: took ?? null, ...(await rotationStatus(context, record, missingRoots)) };
}

export async function showRotation(context: RotationContext): Promise<RotationResult> {
  const [old] = await oldRecordWarnings(context);
  const record = await requireRecord(context);
  const result = await resultOf(context, { record, missingRoots: await context.rotation.missingRoots(record) });
  return old ? { ...result, alarm: old } : result;
}

function sharedRootOf({ sharedRoot }: RotationContext): SharedRoot {
  if (sharedRoot) return sharedRoot;
  throw new UsageError('reports are for CAs that share a root; name this CA and its peers in rotation.sharedRoot');
}

/** What the CAs that share the root need to know of this one. They act on it, so it needs what a step of ours does. */
export async function reportToPeers(context: RotationContext): Promise<PeerReport> {
  const { name } = sharedRootOf(context);
  await refuseOldRecord(context);
  const record = await requireRecord(context);
  await requireSoundClock(context);
  const undelivered = (await context.rotation.missingRoots(record)).length > 0;
  return reportOf(name, record, context.clock(), undelivered);
}

export async function rotate(
  context: RotationContext,
  action: RotationAction,
  peers?: readonly PeerReport[],
): Promise<RotationResult> {
  const { rotation } = context;
  if (peers) sharedRootOf(context);
  const command = action === 'step' ? 'rotate' : `rotate ${action}`;
  const take = () => (action === 'start' ? rotation.start() : rotation[action](peers));
  return resultOf(context, await audited(context, { command, ...(peers && { peers }) }, take, stepTaken));
}

/** What {@link rotate} would do. It fails where that would, and changes nothing. */
export async function previewRotation(
  context: RotationContext,
  action: RotationAction,
  peers?: readonly PeerReport[],
): Promise<RotationResult> {
  if (peers) sharedRootOf(context);
  await refuseOldRecord(context);
  const record = await requireRecord(context);
  const status = await rotationStatus(context, record, await context.rotation.missingRoots(record));
  const { phase, aborted, next } = status;
  const steps: Record<RotationAction, Step | 'abort' | null> = {
    step: next.due ? next.step : null,
    start: phase === 'stable' ? 'start' : null,
    abort: phase === 'stable' || aborted ? null : 'abort',
  };
  const would = steps[action];
  if (would) await context.rotation.refuseLone(would, record, peers);
  if (would && would !== 'abort') await requireSoundClock(context);
  if (would === 'start') await vetSuccessor(context, record);
  // With the peers' reports in hand, a step that waits for them is no cause for alarm.
  return { took: null, would, ...status, ...(would && peers && { alarm: undefined }) };
}

export interface EmergencyChoice {
  readonly keepNew: boolean;
  /** Make a root here, even if other CAs share the one that it replaces. */
  readonly alone?: boolean;
}

export type EmergencyPreview = Awaited<ReturnType<typeof previewEmergency>>;

/** What an emergency rotation would break, for a person to confirm. */
export async function previewEmergency(context: RotationContext, { keepNew, alone }: EmergencyChoice) {
  const { ledger, clock } = context;
  const record = await requireRecord(context);
  if (!keepNew) await vetSuccessor(context, record);
  const sharing = await vetSharedEmergency(context, record, { makesRoot: !keepNew && makesOwnRoot(context), alone });
  const kept = keepNew ? newerOf(record).anchors : [];
  const roots = generationsOf(record).flatMap(anchorsOf);
  const { holders, notCovered = [] }: Pick<RotationStatus, 'holders' | 'notCovered'> = ledger
    ? { holders: (await allHolders(ledger, clock())).map(summariseHolder) }
    : await holderOverview(context, record, Infinity);
  return {
    trustDomain: record.trustDomain,
    epoch: record.epoch,
    dropped: roots.filter(({ caId }) => !kept.includes(caId)).map(({ name }) => name),
    dropsJwtKeys: (await readJwtRecord(context.store)) !== undefined,
    holders,
    notCovered,
    sharing,
  };
}

/** Replaces the roots at once, provided that the CA is still at the `epoch` of the preview. */
export async function rotateInEmergency(
  context: RotationContext,
  { epoch, keepNew, alone }: EmergencyChoice & { readonly epoch: number },
): Promise<RotationResult> {
  const replace = () => context.rotation.emergency(epoch, { keepNew, alone });
  return resultOf(context, await audited(context, { command: 'rotate emergency', keepNew, alone }, replace, stepTaken));
}
