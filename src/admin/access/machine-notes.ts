import { z } from 'zod';
import { noteStamp, notesOf } from '../../ca/replica-notes.js';
import { MACHINE_NOTES_KIND } from '../../store/bookkeeping.js';

const machine = z.strictObject({
  /** Absent for a caller that no WorkloadEntry describes. */
  workload: z.string().optional(),
  id: z.string(),
  /** The last version that compiled. */
  latest: z.string().optional(),
  /** Why the policy as it stands gives it no config. */
  problem: z.string().optional(),
  /** What its agent last told this process. */
  report: z
    .strictObject({
      version: z.string(),
      envoy: z.enum(['pending', 'accepted', 'rejected', 'unreachable']),
      detail: z.string(),
      since: z.number(),
      connected: z.boolean(),
    })
    .optional(),
});

export type MachineNote = z.output<typeof machine>;

/** One note for each server process, with every machine in it. */
export const machineNotes = notesOf<{ machines: MachineNote[] }>(
  MACHINE_NOTES_KIND,
  z.strictObject({ ...noteStamp, machines: z.array(machine) }),
);
