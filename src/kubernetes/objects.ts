// The parts of Kubernetes objects that are common to all kinds.

export interface ObjectMeta {
  readonly name: string;
  readonly namespace?: string;
  readonly uid: string;
  readonly resourceVersion: string;
  readonly creationTimestamp?: string;
  readonly deletionTimestamp?: string;
  readonly labels?: Readonly<Record<string, string>>;
  readonly annotations?: Readonly<Record<string, string>>;
}

export interface KubernetesObject {
  readonly metadata: ObjectMeta;
}

export interface Status {
  readonly code?: number;
  readonly reason?: string;
  readonly message?: string;
}

/** A path in which each value stays one segment. @example apiPath`/api/v1/namespaces/${namespace}/pods/${name}` */
export function apiPath(parts: TemplateStringsArray, ...values: string[]): string {
  const stray = values.find((value) => /^\.{0,2}$/.test(value));
  if (stray !== undefined) throw new Error(`"${stray}" is not the name of a Kubernetes object`);
  return String.raw(parts, ...values.map(encodeURIComponent));
}
