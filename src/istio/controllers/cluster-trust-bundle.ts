import type { Authority } from '../../ca/authority.js';
import { hasStatus } from '../../kubernetes/error.js';
import { inform } from '../../kubernetes/informer.js';
import { MANAGED_BY } from '../../kubernetes/secrets.js';
import { writeCertificates } from '../../pki/certificate.js';
import {
  type ClusterTrustBundle,
  SIGNER_NAME,
  TRUST_BUNDLES_PATH,
  trustBundleName,
  trustBundlePath,
} from '../cluster-trust-bundle.js';
import { rootsIn } from '../root-config-map.js';
import { type Controller, type ControllerContext, controllerOf, type Repairs, topicOf } from './controller.js';

/** istiod may be writing the same roots in another form, and we must not fight it. */
const contentOf = ({ spec }: ClusterTrustBundle): string => writeCertificates(rootsIn(spec.trustBundle));

/** Keeps the trust bundle in Istio's ClusterTrustBundle. */
export function trustBundleController(
  suffix: string,
  authority: Pick<Authority, 'view'>,
  context: ControllerContext,
): Controller {
  const { cluster } = context;
  const [name, path] = [trustBundleName(suffix), trustBundlePath(suffix)];
  const topic = topicOf(context, 'cluster-trust-bundle');
  const wanted = (): string => authority.view().trust.rootsPem;
  const query = { fieldSelector: `metadata.name=${name}` };
  const copies = inform(cluster, { path: TRUST_BUNDLES_PATH, query, topic: `${topic}.watch`, map: contentOf }, context);

  async function write(): Promise<void> {
    const found = await cluster.get<ClusterTrustBundle>(path);
    if (found && contentOf(found) === wanted()) return;
    const metadata = { ...found?.metadata, name, labels: { ...MANAGED_BY, ...found?.metadata.labels } };
    const body = { ...found, metadata, spec: { signerName: SIGNER_NAME, trustBundle: wanted() } };
    if (found) await cluster.request('PUT', path, { body });
    else await cluster.request('POST', TRUST_BUNDLES_PATH, { body }).catch(explainAbsentApi);
  }

  const repairs = (): Repairs => new Map(copies.items.get(name) === wanted() ? [] : [[name, write]]);
  return controllerOf({ topic, informers: [copies], basis: wanted, repairs }, context);
}

function explainAbsentApi(cause: unknown): never {
  if (!hasStatus(cause, 404)) throw cause;
  throw new Error(
    'the API server does not serve ClusterTrustBundles; enable its ClusterTrustBundle feature gate and certificates.k8s.io/v1beta1',
    { cause },
  );
}
