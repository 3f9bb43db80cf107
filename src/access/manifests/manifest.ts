/** The text of one file, or of standard input. */
export interface Source {
  readonly name: string;
  readonly text: string;
}

/** The keys and indexes that lead to a field of an object. */
export type Path = readonly (string | number)[];

export interface Origin {
  readonly file: string;
  /** The line of a field, or of its nearest ancestor that exists. Objects from a cluster have none. */
  lineOf(path: Path): number | undefined;
}

export type Fields = Readonly<Record<string, unknown>>;

/** One Kubernetes object, not yet validated. */
export interface Manifest {
  readonly value: Fields;
  readonly origin: Origin;
  /** Why its text could not be read. `value` then holds only the kind and names that could be made out. */
  readonly syntaxError?: string;
}

export function isFields(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function formatPath(path: Path): string {
  return path
    .map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`))
    .join('')
    .replace(/^\./, '');
}
