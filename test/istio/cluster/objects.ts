import { setTimeout as sleep } from 'node:timers/promises';
import { startCluster, type TestCluster } from '../../support/cluster.js';
import { type Manifest, NEWER } from '../generator/manifests.js';
import { gatewayStatus } from './controllers.js';
import { istioSource } from './source.js';

const CRDS = ['manifests/charts/base/files/crd-all.gen.yaml', 'tests/integration/pilot/testdata/gateway-api-crd.yaml'];

/** An API server that knows Istio's kinds and the Gateway API's. */
export async function startIstioCluster() {
  const files = CRDS.map((path) => `--filename=${istioSource(path)}`);
  const cluster = await startCluster({ apiServerFlags: { 'disable-admission-plugins': 'ServiceAccount' } });
  await cluster.kubectl(['create', ...files]);
  await cluster.kubectl([
    'wait',
    '--for=condition=Established',
    '--timeout=300s',
    '--all',
    'customresourcedefinitions',
  ]);
  return cluster;
}

function collectionOf({ apiVersion, kind, metadata: { namespace } }: Manifest) {
  const plural = `${kind.toLowerCase().replace(/policy$/, 'policie')}s`;
  const scope = namespace ? `/namespaces/${namespace}` : '';
  return `/${apiVersion === 'v1' ? 'api' : 'apis'}/${apiVersion}${scope}/${plural}`;
}

const pathOf = (object: Manifest) => `${collectionOf(object)}/${object.metadata.name}`;

async function createOne({ admin, namespace }: TestCluster, body: Manifest) {
  // With no controller a namespace cannot be deleted, so each mesh relabels the last one's.
  if (body.kind === 'Namespace') {
    await namespace(body.metadata.name);
    return admin.request<Manifest>('PUT', pathOf(body), { body });
  }
  const query = { fieldValidation: 'Strict' };
  const created = await admin.request<Manifest>('POST', collectionOf(body), { body, query });
  const status = body.kind === 'Gateway' ? gatewayStatus(body.metadata) : body.status;
  return status ? admin.request<Manifest>('PATCH', `${pathOf(body)}/status`, { body: { status } }) : created;
}

/** Creates objects in order, and gives them as the API server stores them. */
export async function create(cluster: TestCluster, objects: Manifest[]) {
  const stored: Manifest[] = [];
  const isNewer = ({ metadata }: Manifest) => metadata.name.startsWith(NEWER);
  for (const object of objects.filter((each) => !isNewer(each))) stored.push(await createOne(cluster, object));
  await sleep(1000);
  for (const object of objects.filter(isNewer)) stored.push(await createOne(cluster, object));
  return stored;
}

export async function remove({ admin }: TestCluster, objects: Manifest[]) {
  const removable = objects.filter(({ kind }) => kind !== 'Namespace');
  await Promise.all(
    removable.map((object) => admin.request('DELETE', pathOf(object), { query: { gracePeriodSeconds: '0' } })),
  );
}
