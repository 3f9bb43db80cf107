import type { Check, Evidence, Observation, Severity } from './checks/check.js';
import { CHECKS } from './checks/registry.js';
import { unique } from './collections.js';
import type { Call } from './explain.js';
import { type Location, locate } from './location.js';
import type { Mesh, Resource } from './model/mesh.js';

export interface Finding extends Location {
  readonly code: string;
  readonly severity: Severity;
  readonly message: string;
  readonly remedy: string;
  /** The other resources that are involved. */
  readonly related: readonly string[];
  /** A call that shows it, for `explainCall`. There is none where the input has no workload to call. */
  readonly call?: Call;
}

/** Its value is the codes to waive, with commas between. What follows a colon is free text, for the reason. */
export const WAIVER = 'castellan/waive';

const SEVERITIES: readonly Severity[] = ['error', 'warning', 'info'];
const rank = ({ severity }: { severity: Severity }): number => SEVERITIES.indexOf(severity);
const MAX_RELATED = 10;

/**
 * Finds the mistakes in a mesh's security policy, the most severe first.
 *
 * @example const errors = checkMesh(mesh).filter(({ severity }) => severity === 'error');
 */
export function checkMesh(mesh: Mesh, evidence: Evidence = {}): Finding[] {
  return CHECKS.flatMap((check) => findingsOf(check, mesh, evidence)).sort(
    (a, b) => rank(a) - rank(b) || Number(a.file > b.file) - Number(a.file < b.file) || (a.line ?? 0) - (b.line ?? 0),
  );
}

function isWaived(code: string, { place, related = [] }: Observation): boolean {
  const waives = (resource?: Resource): boolean =>
    resource?.annotations[WAIVER]
      ?.split(':')[0]
      ?.toLowerCase()
      .split(/[\s,]+/)
      .includes(code) ?? false;
  return waives(place.resource) || related.some(waives);
}

function findingsOf({ code, run }: Check, mesh: Mesh, evidence: Evidence): Finding[] {
  const worst = new Map<string, { observation: Observation; alike: Set<string> }>();
  for (const observation of run(mesh, evidence)) {
    if (isWaived(code, observation)) continue;
    const { place, message, subject = message } = observation;
    const key = JSON.stringify([
      place.resource.id,
      place.resource.origin.file,
      place.path,
      observation.subject ? '' : message,
    ]);
    const known = worst.get(key);
    if (!known || rank(observation) < rank(known.observation))
      worst.set(key, { observation, alike: known?.alike ?? new Set() });
    worst.get(key)?.alike.add(subject);
  }
  return [...worst.values()].map(({ observation, alike }) => {
    const { severity, place, message, remedy, related = [], call } = observation;
    const others = unique(related.flatMap((resource) => resource?.id ?? [])).filter((id) => id !== place.resource.id);
    const more = alike.size > 1 ? ` (and likewise for ${alike.size - 1} more)` : '';
    const { resource, ...location } = locate(place);
    return {
      code,
      severity,
      resource,
      message: message + more,
      remedy,
      ...location,
      related: others.slice(0, MAX_RELATED),
      call: call?.(),
    };
  });
}
