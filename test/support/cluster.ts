import { once } from 'node:events';
import { get } from 'node:https';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { connect } from '../../src/kubernetes/cluster.js';
import { hasStatus } from '../../src/kubernetes/error.js';
import { fromKubeconfigFile } from '../../src/kubernetes/kubeconfig.js';
import { scratch, writeFiles } from './directory.js';
import { makeCa, opensslKey } from './openssl.js';
import { freePort, launch, mustRun, type Process } from './process.js';
import { fromConda } from './programs.js';

// A real kube-apiserver and etcd on loopback. There are no nodes, so a pod is only a record.

export type TestCluster = Awaited<ReturnType<typeof startCluster>>;

export interface TokenOptions {
  /** `istio-ca` by default. An empty list asks for the API server's own. */
  audiences?: string[];
  /** The name of the pod to bind it to. */
  pod?: string;
  seconds?: number;
}

export interface Rule {
  apiGroups: string[];
  resources: string[];
  verbs: string[];
  resourceNames?: string[];
}

/** `apiServerFlags` for a cluster that serves ClusterTrustBundles. */
export const TRUST_BUNDLE_API = {
  'feature-gates': 'ClusterTrustBundle=true',
  'runtime-config': 'certificates.k8s.io/v1beta1=true',
};

const RBAC = '/apis/rbac.authorization.k8s.io/v1';
const base64 = (text: string) => Buffer.from(text).toString('base64');
const flags = (values: Record<string, unknown>) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);

export function servingPair() {
  const ca = makeCa({ name: 'Test Cluster CA' });
  return { ca, serving: makeCa({ extensions: ['subjectAltName=IP:127.0.0.1', 'extendedKeyUsage=serverAuth'] }, ca) };
}

export function kubeconfigOf(server: string, ca: string, token: string, namespace?: string) {
  return stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'test',
    clusters: [{ name: 'test', cluster: { server, 'certificate-authority-data': base64(ca) } }],
    users: [{ name: 'test', user: { token } }],
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', namespace } }],
  });
}

/** As in Istio, `versions` has the preferred one first, and not every kind has it. */
export function customResourceDefinition(group: string, kind: string, plural: string, versions: string[]) {
  const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
  return {
    apiVersion: 'apiextensions.k8s.io/v1',
    kind: 'CustomResourceDefinition',
    metadata: { name: `${plural}.${group}` },
    spec: {
      group,
      scope: 'Namespaced',
      names: { kind, plural },
      versions: versions.map((name, index) => ({ name, schema, served: true, storage: index === 0 })),
    },
  };
}

export async function installCluster() {
  return {
    etcd: await fromConda('etcd=3.4', 'etcd'),
    apiServer: await fromConda('kubernetes-server=1.34', 'kube-apiserver'),
    controllers: await fromConda('kubernetes-server=1.34', 'kube-controller-manager'),
    kubectl: await fromConda('kubernetes-client=1.34', 'kubectl'),
    helm: await fromConda('kubernetes-helm', 'helm'),
  };
}

export async function startCluster({ apiServerFlags = {} }: { apiServerFlags?: Record<string, unknown> } = {}) {
  const programs = await installCluster();
  const { ca, serving } = servingPair();
  const adminToken = crypto.randomUUID();
  const cwd = scratch({
    'ca.crt': ca.cert,
    'ca.key': ca.key,
    'api.crt': serving.cert,
    'api.key': serving.key,
    'sa.key': opensslKey('RSA-2048'),
    'tokens.csv': `${adminToken},admin,admin,system:masters\n`,
  });

  const [clients, peers, url] = [
    `http://127.0.0.1:${await freePort()}`,
    `http://127.0.0.1:${await freePort()}`,
    `https://127.0.0.1:${await freePort()}`,
  ];
  const etcdFlags = flags({
    'data-dir': 'etcd',
    'listen-client-urls': clients,
    'advertise-client-urls': clients,
    'listen-peer-urls': peers,
    'initial-advertise-peer-urls': peers,
    'initial-cluster': `default=${peers}`,
  });
  const etcd = launch(programs.etcd, etcdFlags, { cwd });

  /** The text of a kubeconfig for whoever `token` belongs to. */
  const kubeconfigText = (token: string, namespace?: string) => kubeconfigOf(url, ca.cert, token, namespace);
  writeFiles(cwd, { kubeconfig: kubeconfigText(adminToken) });
  const kubeconfig = join(cwd, 'kubeconfig');
  const admin = connect(await fromKubeconfigFile(kubeconfig), { timeout: 60_000, clock: Date.now });

  let apiServer: Process;
  let controllers: Process | undefined;
  async function startApiServer(more: Record<string, unknown> = {}) {
    const apiFlags = flags({
      'etcd-servers': clients,
      // With this etcd, the cache fails watches that name no resourceVersion.
      'watch-cache': false,
      'secure-port': new URL(url).port,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'endpoint-reconciler-type': 'none',
      'tls-cert-file': 'api.crt',
      'tls-private-key-file': 'api.key',
      'client-ca-file': 'ca.crt',
      'token-auth-file': 'tokens.csv',
      'service-account-issuer': 'https://kubernetes.default.svc.cluster.local',
      'service-account-key-file': 'sa.key',
      'service-account-signing-key-file': 'sa.key',
      'authorization-mode': 'RBAC',
      'service-cluster-ip-range': '10.96.0.0/24',
      ...apiServerFlags,
      ...more,
    });
    apiServer = launch(programs.apiServer, apiFlags, { cwd });
    const ready = async () => {
      const [response] = await once(get(`${url}/readyz`, { ca: ca.cert, agent: false }), 'response');
      return response.resume().statusCode === 200;
    };
    await apiServer.until(ready, 300_000);
  }
  await startApiServer();

  /** Creates an object, or gives the one that is there. */
  async function ensure(path: string, body: { metadata: { name: string }; [field: string]: unknown }) {
    type Created = { metadata: { name: string; uid: string } };
    return admin.request<Created>('POST', path, { body }).catch((error) => {
      if (!hasStatus(error, 409)) throw error;
      return admin.request<Created>('GET', `${path}/${body.metadata.name}`);
    });
  }
  const namespace = (name: string, labels?: Record<string, string>) =>
    ensure('/api/v1/namespaces', { metadata: { name, ...{ labels } } });
  async function serviceAccount(ns: string, name: string) {
    await namespace(ns);
    return ensure(`/api/v1/namespaces/${ns}/serviceaccounts`, { metadata: { name } });
  }
  async function token(ns: string, account: string, { audiences = ['istio-ca'], pod, seconds }: TokenOptions = {}) {
    const boundObjectRef = pod && { apiVersion: 'v1', kind: 'Pod', name: pod };
    const body = { spec: { audiences, expirationSeconds: seconds ?? 7200, boundObjectRef } };
    const path = `/api/v1/namespaces/${ns}/serviceaccounts/${account}/token`;
    return (await admin.request<{ status: { token: string } }>('POST', path, { body })).status.token;
  }

  return {
    url,
    /** Holds `ca.crt`, `ca.key` and `sa.key`. The API server's flags are relative to it. */
    directory: cwd,
    /** The cluster's CA certificate, as PEM. */
    ca: ca.cert,
    /** A client, and the path of a kubeconfig, that may do anything. */
    admin,
    kubeconfig,
    kubeconfigText,
    ensure,
    namespace,
    serviceAccount,
    token,
    apiServer: () => apiServer,
    /** Creates a pod, with its namespace and account, and gives it with a token for `istio-ca` that is bound to it. */
    async pod(ns: string, name: string, { account = name, node = 'node1' } = {}) {
      await serviceAccount(ns, account);
      const spec = { serviceAccountName: account, nodeName: node, containers: [{ name: 'app', image: 'app' }] };
      const { metadata } = await ensure(`/api/v1/namespaces/${ns}/pods`, { metadata: { name }, spec });
      return { ...metadata, token: await token(ns, account, { pod: name }) };
    },
    deletePod: (ns: string, name: string, graceSeconds = 0) =>
      admin.request('DELETE', `/api/v1/namespaces/${ns}/pods/${name}`, {
        query: { gracePeriodSeconds: String(graceSeconds) },
      }),
    /** The path of a kubeconfig for an account, which is created if need be. `rules` are granted cluster-wide. */
    async kubeconfigFor(ns: string, account: string, rules: Rule[] = []) {
      await serviceAccount(ns, account);
      if (rules.length > 0) {
        const metadata = { name: `test-${crypto.randomUUID()}` };
        await ensure(`${RBAC}/clusterroles`, { metadata, rules });
        await ensure(`${RBAC}/clusterrolebindings`, {
          metadata,
          roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name: metadata.name },
          subjects: [{ kind: 'ServiceAccount', namespace: ns, name: account }],
        });
        const [{ apiGroups, resources, verbs, resourceNames }] = rules;
        const [resource, subresource] = resources[0].split('/');
        const resourceAttributes = {
          group: apiGroups[0],
          resource,
          subresource,
          verb: verbs[0],
          name: resourceNames?.[0],
        };
        const body = { spec: { user: `system:serviceaccount:${ns}:${account}`, resourceAttributes } };
        const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
        await apiServer.until(
          async () => (await admin.request<{ status: { allowed: boolean } }>('POST', path, { body })).status.allowed,
        );
      }
      const text = kubeconfigText(await token(ns, account, { audiences: [] }), ns);
      return join(scratch({ kubeconfig: text }), 'kubeconfig');
    },
    /** Runs kubectl as the admin, and gives what it printed. */
    async kubectl(args: string[], input?: string) {
      return mustRun(programs.kubectl, [...flags({ kubeconfig, 'cache-dir': join(cwd, 'cache') }), ...args], { input });
    },
    /** Starts kube-controller-manager. It signs CSRs with the cluster's CA. */
    async startControllers(names = ['csrsigning', 'serviceaccount', 'namespace']) {
      const controllerFlags = flags({
        kubeconfig,
        'secure-port': 0,
        'leader-elect': false,
        controllers: names.join(),
        'root-ca-file': 'ca.crt',
        'cluster-signing-cert-file': 'ca.crt',
        'cluster-signing-key-file': 'ca.key',
      });
      controllers = launch(programs.controllers, controllerFlags, { cwd });
      return controllers;
    },
    /** Kills the API server. etcd keeps the data, and `startApiServer` brings it back on the same port. */
    stopApiServer: () => apiServer.stop('SIGKILL'),
    startApiServer,
    async stop() {
      admin.close();
      for (const program of [controllers, apiServer, etcd]) await program?.stop('SIGKILL');
    },
  };
}
