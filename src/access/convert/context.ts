import { isEmpty } from '../model/labels.js';
import type { ConversionNote, Mesh, Service } from '../model/mesh.js';
import type { Input } from '../model/resources.js';
import type { Labels } from '../schemas/common.js';

export type Topology = Pick<Mesh, 'config' | 'namespaces' | 'workloads' | 'services'>;

export interface Context extends Topology {
  readonly input: Input;
  readonly notes: ConversionNote[];
}

/** The Kubernetes Services that select pods, and so can be turned into selectors. */
export function selectingServices({ services }: Topology): Service[] {
  return services.filter(({ resource, selector }) => resource.kind === 'Service' && !isEmpty(selector));
}

export function selectorOf(matchLabels: Labels): { matchLabels: Labels } | undefined {
  return isEmpty(matchLabels) ? undefined : { matchLabels };
}

/** A list, unless it is empty: the current kinds refuse most empty lists. */
export function ifAny<T>(items: readonly T[]): readonly T[] | undefined {
  return items.length > 0 ? items : undefined;
}

/** A `from` or `to` of one entry, unless that has no values. */
export function entryOf(name: 'source' | 'operation', fields: Record<string, readonly string[]>): object[] | undefined {
  const given = Object.entries(fields).filter(([, values]) => values.length > 0);
  return given.length > 0 ? [{ [name]: Object.fromEntries(given) }] : undefined;
}
