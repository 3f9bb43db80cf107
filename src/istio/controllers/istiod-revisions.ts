import { hasStatus } from '../../kubernetes/error.js';
import { type Informer, inform } from '../../kubernetes/informer.js';
import { apiPath, type KubernetesObject } from '../../kubernetes/objects.js';
import { explain } from '../../runtime/errors.js';
import type { ControllerContext } from './controller.js';

export interface Revisions extends Informer<string> {
  /** Whether there may be revisions that `items` lacks, until the API server answers again. */
  inDoubt(): boolean;
}

/** A label's value may have capitals, dots and underscores. A Service's name may not. */
const REVISION = /^[a-z0-9]([a-z0-9-]{0,54}[a-z0-9])?$/;

function revisionOf({ metadata }: KubernetesObject): string | undefined {
  const revision = metadata.labels?.['istio.io/rev'] ?? 'default';
  return revision !== 'default' && REVISION.test(revision) ? revision : undefined;
}

/** The revisions of istiod, from the Service that Istio's charts give each one. */
export function watchRevisions(namespace: string, topic: string, context: ControllerContext): Revisions {
  const { cluster, problems, log } = context;
  let forbidden = false;
  // An account that may not list Services has only the revisions in its settings, which is no fault.
  function report(_topic: string, error: unknown): void {
    if (!hasStatus(error, 403)) problems.report(topic, error);
    else if (!forbidden)
      log.warn({ topic }, `istiod's revisions must be listed in istiodTls.revisions: ${explain(error)}`);
    forbidden = hasStatus(error, 403);
  }

  const path = apiPath`/api/v1/namespaces/${namespace}/services`;
  const options = { path, query: { labelSelector: 'app=istiod' }, metadataOnly: true, topic, map: revisionOf };
  const services = inform(cluster, options, { problems: { ...problems, report } });
  return { ...services, inDoubt: () => !services.fresh() && !forbidden };
}
