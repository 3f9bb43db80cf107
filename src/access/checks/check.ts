import type { Call } from '../explain.js';
import type { Mesh, Place, Resource } from '../model/mesh.js';
import type { WrittenRule, WrittenValue } from '../survey/reach.js';

/** `error`: the input proves that traffic breaks or a rule is dead. `warning`: probably not meant. */
export type Severity = 'error' | 'warning' | 'info';

/** One kind of mistake. */
export interface Check {
  /** It never changes, since people waive findings by it. */
  readonly code: string;
  readonly title: string;
  run(mesh: Mesh, evidence: Evidence): Iterable<Observation>;
}

/** What is known beyond the manifests. */
export interface Evidence {
  /** For each SPIFFE ID that rules name and that the CA answers for, whether it has issued a certificate. */
  readonly issued?: ReadonlyMap<string, boolean>;
}

export interface Observation {
  readonly severity: Severity;
  readonly place: Place;
  readonly message: string;
  readonly remedy: string;
  /** What it harms, where one mistake can harm many things. The worst is reported, with a count of the others. */
  readonly subject?: string;
  readonly related?: readonly (Resource | undefined)[];
  /** A call that shows the mistake. Finding one takes work, which is done only for what is reported. */
  call?(): Call | undefined;
}

export function placeOf(written: WrittenRule | WrittenValue): Place {
  return { resource: written.policy.resource, path: ('single' in written ? written.single : written.rule).path };
}

/** A few names, and how many more there are. */
export function some(names: readonly string[], count = 3): string {
  return names.slice(0, count).join(', ') + (names.length > count ? ` and ${names.length - count} more` : '');
}
