import { problemNotes } from '../../ca/replica-notes.js';
import { formatTime } from '../../runtime/time.js';
import type { Using } from '../context.js';
import { type MachineNote, machineNotes } from './machine-notes.js';

export interface MachineStatus {
  readonly workload?: string;
  readonly id: string;
  readonly state: 'current' | 'pending' | 'behind' | 'held' | 'rejected' | 'no-envoy' | 'silent' | 'not-seen';
  /** The version that its agent has. */
  readonly version?: string;
  readonly latest?: string;
  readonly since?: string;
  readonly detail?: string;
}

export interface AccessStatus {
  /** How many running server processes distribute policy. */
  readonly servers: number;
  readonly machines: readonly MachineStatus[];
  readonly problems: readonly string[];
}

/** Which machines have which config, by the notes of every running server process. */
export async function accessStatus(context: Using<'store' | 'clock'>): Promise<AccessStatus> {
  const notes = (await machineNotes.read(context)).sort((a, b) => a.seenAt - b.seenAt);
  const merged = new Map<string, MachineNote>();
  for (const note of notes.flatMap(({ machines }) => machines)) {
    const key = note.workload ?? note.id;
    const earlier = merged.get(key)?.report;
    // What it should have comes from the latest note, and what it has from the process that it called last.
    merged.set(key, { ...note, report: isLater(note.report, earlier) ? note.report : earlier });
  }
  const problems = (await problemNotes.read(context)).flatMap(({ problems: byTopic }) =>
    Object.entries(byTopic).flatMap(([topic, problem]) => (topic.startsWith('access') ? problem : [])),
  );
  return {
    servers: notes.length,
    machines: [...merged].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, note]) => statusOf(note)),
    problems: [...new Set(problems)],
  };
}

const isLater = (one: MachineNote['report'], other: MachineNote['report']): boolean =>
  !other || (one !== undefined && one.since >= other.since);

function statusOf(note: MachineNote): MachineStatus {
  const { workload, id, latest, problem, report } = note;
  const state = stateOf(note);
  const detail = (state === 'rejected' ? report?.detail : (problem ?? report?.detail)) || undefined;
  return {
    workload,
    id,
    state,
    version: report?.version || undefined,
    latest,
    since: report && formatTime(report.since),
    detail,
  };
}

function stateOf({ latest, problem, report }: MachineNote): MachineStatus['state'] {
  if (!report) return 'not-seen';
  if (!report.connected) return 'silent';
  if (report.envoy === 'rejected') return 'rejected';
  if (problem) return 'held';
  if (report.version !== latest) return 'behind';
  if (report.envoy === 'unreachable') return 'no-envoy';
  return report.envoy === 'accepted' ? 'current' : 'pending';
}
