import { type Informer, inform } from '../../kubernetes/informer.js';
import type { KubernetesObject } from '../../kubernetes/objects.js';
import type { ControllerContext } from './controller.js';

export type Labels = Readonly<Record<string, string | undefined>>;

/** The namespaces that `labelSelector` and `wanted` both choose. One that is being deleted accepts nothing new. */
export function watchNamespaces(
  context: ControllerContext,
  topic: string,
  wanted: (name: string, labels: Labels) => boolean,
  labelSelector?: string,
): Informer<true> {
  const map = ({ metadata: { name, labels = {}, deletionTimestamp } }: KubernetesObject): true | undefined =>
    (!deletionTimestamp && wanted(name, labels)) || undefined;
  const options = { path: '/api/v1/namespaces', query: { labelSelector }, metadataOnly: true, map };
  return inform(context.cluster, { ...options, topic: `${topic}.namespaces` }, context);
}
