import { startCluster } from '../test/support/cluster.js';
import type { Caller } from './servers.js';

export type Mesh = Awaited<ReturnType<typeof startMesh>>;

const ACCOUNTS = 200;
const PODS_PER_NODE = 100;

async function inParallel(count: number, task: (n: number) => Promise<unknown>) {
  let next = 0;
  async function work() {
    while (next < count) await task(next++);
  }
  await Promise.all(Array.from({ length: 16 }, work));
}

/** A real API server with `size` pods, each with a token bound to it. */
export async function startMesh(size: number) {
  const cluster = await startCluster();
  const accountOf = (n: number) => `app-${n % ACCOUNTS}`;
  await cluster.namespace('istio-system');

  async function addPods(namespace: string, count: number) {
    await inParallel(ACCOUNTS, (n) => cluster.serviceAccount(namespace, accountOf(n)));
    await inParallel(count, (n) => {
      const containers = [{ name: 'app', image: 'app' }];
      const spec = { serviceAccountName: accountOf(n), nodeName: `node-${Math.floor(n / PODS_PER_NODE)}`, containers };
      return cluster.ensure(`/api/v1/namespaces/${namespace}/pods`, { metadata: { name: `pod-${n}` }, spec });
    });
  }
  await addPods('bench', size);
  const callers: Caller[] = [];
  await inParallel(size, async (n) => {
    const token = await cluster.token('bench', accountOf(n), { pod: `pod-${n}` });
    callers[n] = { token, id: `spiffe://cluster.local/ns/bench/sa/${accountOf(n)}` };
  });

  return {
    kubeconfig: cluster.kubeconfig,
    callers,
    addPods,
    stop: cluster.stop,
    /** By the API server's own count. */
    async tokenReviews() {
      const lines = (await cluster.kubectl(['get', '--raw', '/metrics'])).match(
        /^apiserver_request_total\{.*resource="tokenreviews".*$/gm,
      );
      return (lines ?? []).reduce((sum, line) => sum + Number(line.split(' ').at(-1)), 0);
    },
    async istiodRoot() {
      const { data } = await cluster.admin.request('GET', '/api/v1/namespaces/istio-system/secrets/istio-ca-secret');
      return Buffer.from(data['ca-cert.pem'], 'base64').toString();
    },
  };
}
