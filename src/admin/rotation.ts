import type { CaContext } from '../ca/context.js';
import { requireRecord } from '../ca/continuity/creation.js';
import { anchorsOf, generationsOf } from '../ca/record.js';
import { allHolders } from '../ca/rotation/report.js';
import { newerOf, type Outcome } from '../ca/rotation/rotate.js';
import { vetSuccessor } from '../ca/rotation/successor.js';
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
  const record = await requireRecord(context);
  return resultOf(context, { record, missingRoots: await context.rotation.missingRoots(record) });
}

export async function rotate(context: RotationContext, action: RotationAction): Promise<RotationResult> {
  const command = action === 'step' ? 'rotate' : `rotate ${action}`;
  return resultOf(context, await audited(context, { command }, () => context.rotation[action](), stepTaken));
}

/** What {@link rotate} would do. It fails where that would, and changes nothing. */
export async function previewRotation(context: RotationContext, action: RotationAction): Promise<RotationResult> {
  const record = await requireRecord(context);
  const status = await rotationStatus(context, record, await context.rotation.missingRoots(record));
  const { phase, aborted, next } = status;
  const steps: Record<RotationAction, Taken | null> = {
    step: next.due ? next.step : null,
    start: phase === 'stable' ? 'start' : null,
    abort: phase === 'stable' || aborted ? null : 'abort',
  };
  if (steps[action] === 'start') await vetSuccessor(context, record);
  return { took: null, would: steps[action], ...status };
}

export type EmergencyPreview = Awaited<ReturnType<typeof previewEmergency>>;

/** What an emergency rotation would break, for a person to confirm. */
export async function previewEmergency(context: RotationContext, { keepNew }: { readonly keepNew: boolean }) {
  const { ledger, clock } = context;
  const record = await requireRecord(context);
  if (!keepNew) await vetSuccessor(context, record);
  const kept = keepNew ? newerOf(record).anchors : [];
  const roots = generationsOf(record).flatMap(anchorsOf);
  const { holders, notCovered = [] }: Pick<RotationStatus, 'holders' | 'notCovered'> = ledger
    ? { holders: (await allHolders(ledger, clock())).map(summariseHolder) }
    : await holderOverview(context, record, Infinity);
  return {
    epoch: record.epoch,
    dropped: roots.filter(({ caId }) => !kept.includes(caId)).map(({ name }) => name),
    holders,
    notCovered,
  };
}

/** Replaces the roots at once, provided that the CA is still at the `epoch` of the preview. */
export async function rotateInEmergency(
  context: RotationContext,
  { epoch, keepNew }: { readonly epoch: number; readonly keepNew: boolean },
): Promise<RotationResult> {
  const replace = () => context.rotation.emergency(epoch, { keepNew });
  return resultOf(context, await audited(context, { command: 'rotate emergency', keepNew }, replace, stepTaken));
}
