import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';

// A child process that stands in for the API server of a large cluster. It only lists, and its watches stay silent.

export interface LargeCluster {
  readonly tls: { readonly key: string; readonly cert: string };
  readonly pods: number;
  readonly namespaces: number;
  /** The one ConfigMap in each namespace, by name. */
  readonly configMaps: Record<string, Record<string, string>>;
}

/** About 4 KB in many small fields, like a pod with a sidecar. */
const POD_FIELDS = Object.fromEntries(
  Array.from({ length: 100 }, (_, n) => [`f:field-${n}`, { 'f:name': {}, '.': { n } }]),
);

process.once('disconnect', () => process.exit());
process.once('message', ({ tls, pods, namespaces, configMaps }: LargeCluster) => {
  const pod = (n: number) => ({
    metadata: { namespace: `ns-${n % namespaces}`, name: `pod-${n}`, uid: `uid-${n}`, managedFields: [POD_FIELDS] },
    spec: { nodeName: `node-${n % 1000}`, serviceAccountName: 'default' },
  });
  const server = createServer(tls, (request, response) => {
    const { pathname, searchParams } = new URL(request.url ?? '', 'https://127.0.0.1');
    if (searchParams.has('watch')) return response.flushHeaders();
    const name = searchParams.get('fieldSelector')?.split('=')[1] ?? '';
    const collections: Record<string, [number, (n: number) => object]> = {
      '/api/v1/pods': [pods, pod],
      '/api/v1/namespaces': [namespaces, (n) => ({ metadata: { name: `ns-${n}` } })],
      '/api/v1/configmaps': [namespaces, (n) => ({ metadata: { namespace: `ns-${n}`, name }, data: configMaps[name] })],
    };
    const [size, make] = collections[pathname];
    const start = Number(searchParams.get('continue'));
    const end = Math.min(size, start + Number(searchParams.get('limit')));
    const items = Array.from({ length: end - start }, (_, n) => make(start + n));
    response.end(JSON.stringify({ items, metadata: { resourceVersion: '1', continue: end < size ? `${end}` : '' } }));
  });
  server.listen(0, '127.0.0.1', () => process.send?.((server.address() as AddressInfo).port));
});
