import type { Place } from './model/mesh.js';

/** A place as results give it. */
export interface Location {
  /** `Kind/namespace/name`. The namespace is empty for a cluster-scoped kind. */
  readonly resource: string;
  readonly file: string;
  /** Objects from a live cluster have none. */
  readonly line?: number;
}

export function locate({ resource, path = [] }: Place): Location {
  return { resource: resource.id, file: resource.origin.file, line: resource.origin.lineOf(path) };
}

export function formatLocation({ file, line }: Pick<Location, 'file' | 'line'>): string {
  return line === undefined ? file : `${file}:${line}`;
}
