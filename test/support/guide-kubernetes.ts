import { dirname, join } from 'node:path';
import { onTestFinished } from 'vitest';
import { parse, stringify } from 'yaml';
import { configMapPath } from '../../src/kubernetes/config-maps.js';
import { secretPath, textsOf } from '../../src/kubernetes/secrets.js';
import { istioSource } from '../istio/cluster/source.js';
import { installCluster, startCluster, type TestCluster } from './cluster.js';
import { scratch } from './directory.js';
import { startEmbedded, stopEmbedded } from './embedded.js';
import type { Guide } from './guide.js';
import { startIstiod } from './istio.js';

// For guides that use Helm and kubectl. Those are real, as are the API servers and Istio's charts and programs. There
// are no nodes, so this file does the kubelet's part: it runs what a Deployment describes as a local process.

/** A guide's `replace` option, for the charts in a checkout of Istio. */
export function istioCharts() {
  const paths = { base: 'base', istiod: 'istio-control/istio-discovery', ztunnel: 'ztunnel', gateway: 'gateway' };
  return Object.fromEntries(
    Object.entries(paths).map(([name, path]) => [` istio/${name} `, ` ${istioSource(`manifests/charts/${path}`)} `]),
  );
}

/** Only ever written into records. */
export const GATEWAY_IP = '192.0.2.10';

const FUNCTIONS = String.raw`
helm() {
  local arg args=()
  for arg; do [ "$arg" = --wait ] || args+=("$arg"); done
  command helm "${'$'}{args[@]}" || return
  case "$*" in *" install istio-eastwestgateway "*)
    command kubectl --context "$2" -n istio-system patch service istio-eastwestgateway --subresource status \
      -p '{"status":{"loadBalancer":{"ingress":[{"ip":"${GATEWAY_IP}"}]}}}'
  esac
}
pod_config() {
  command kubectl -n castellan-system get configmap castellan -o 'jsonpath={.data.castellan\.yaml}' |
    sed -E 's/0\.0\.0\.0:[0-9]+/127.0.0.1:0/' > pod.yaml
  sed "s/POD_TOKEN/$(command kubectl -n castellan-system create token castellan)/" "$POD_KUBECONFIG" > pod.kubeconfig
  printf '\nkubernetes: { kubeconfig: %s/pod.kubeconfig }\n' "$PWD" >> pod.yaml
}
kubectl() {
  local all="$*"
  case "$all" in
    *" exec deploy/castellan -- "*) pod_config && CASTELLAN_CONFIG=pod.yaml ${'$'}{all#* -- } ;;
    *" logs deploy/castellan -c import-istio")
      pod_config && CASTELLAN_CONFIG=pod.yaml castellan $(command kubectl -n castellan-system get deploy castellan \
        -o 'jsonpath={.spec.template.spec.initContainers[0].args[*]}') ;;
    *) command kubectl "$@" ;;
  esac
}`;

/** Starts an API server for each context, until the test ends. Castellan and istiod run in the first. */
export async function standInForNodes(guide: Guide, ...contexts: string[]) {
  // Istio's webhooks are at Service addresses, which lead nowhere here.
  const apiServerFlags = { 'disable-admission-plugins': 'MutatingAdmissionWebhook,ValidatingAdmissionWebhook' };
  const clusters: TestCluster[] = [];
  const kubeconfig = { clusters: [], users: [], contexts: [], 'current-context': contexts[0] };
  for (const name of contexts) {
    const cluster = await startCluster({ apiServerFlags });
    onTestFinished(cluster.stop);
    clusters.push(cluster);
    const own = parse(await cluster.kubectl(['config', 'view', '--raw']));
    kubeconfig.clusters.push({ ...own.clusters[0], name });
    kubeconfig.users.push({ ...own.users[0], name });
    kubeconfig.contexts.push({ name, context: { cluster: name, user: name } });
  }
  onTestFinished(stopEmbedded);
  const [cluster] = clusters;
  const { helm, kubectl } = await installCluster();
  const files = scratch({
    functions: FUNCTIONS,
    admin: stringify(kubeconfig),
    pod: cluster.kubeconfigText('POD_TOKEN', 'castellan-system'),
  });
  await guide.sh(`export PATH="${dirname(helm)}:${dirname(kubectl)}:$PATH" KUBECONFIG=${join(files, 'admin')}
    POD_KUBECONFIG=${join(files, 'pod')} ISTIO=1.0.0 ISTIO_DIR=${istioSource('.')}; . ${join(files, 'functions')}`);

  const templateOf = async (kind: string, name: string) =>
    (await cluster.admin.get(`/apis/apps/v1/namespaces/istio-system/${kind}/${name}`)).spec.template;

  /** Makes the record of a running pod, in place of any earlier one. */
  async function recordPod(namespace: string, name: string, { metadata, spec }, status = {}) {
    const path = `/api/v1/namespaces/${namespace}/pods`;
    if (await cluster.admin.get(`${path}/${name}`)) await cluster.deletePod(namespace, name);
    await cluster.admin.request('POST', path, { body: { metadata: { ...metadata, name }, spec } });
    const running = { phase: 'Running', startTime: new Date().toISOString(), ...status };
    await cluster.admin.request('PATCH', `${path}/${name}/status`, { body: { status: running } });
  }

  let ca: Awaited<ReturnType<typeof startEmbedded>> | undefined;
  let istiod: Awaited<ReturnType<typeof startIstiod>> | undefined;
  onTestFinished(async () => void (await istiod?.stop('SIGKILL')));

  return {
    clusters,
    templateOf,
    recordPod,
    stopCastellan: async () => ca?.stop(),

    /** Runs Castellan anew, with its release's configuration and account. */
    async runCastellan() {
      await ca?.stop();
      const config = parse(await guide.sh('pod_config; cat pod.yaml'));
      ca = await startEmbedded({
        ...config,
        server: { ...config.server, names: [...config.server.names, '127.0.0.1'] },
      });
      return ca;
    },

    /** Runs istiod anew, with its Deployment's variables, certificate flags and volumes. */
    async runIstiod() {
      await istiod?.stop('SIGKILL');
      const template = await templateOf('deployments', 'istiod');
      const [{ env, args }] = template.spec.containers;
      const passed = ['ENABLE_CA_SERVER', 'CLUSTER_ID', 'EXTERNAL_ISTIOD', 'REVISION'];
      const secret = async (name: string) => textsOf((await cluster.admin.get(secretPath('istio-system', name))) ?? {});
      const roots = await cluster.admin.get(configMapPath('istio-system', 'istio-ca-root-cert'));
      await recordPod('istio-system', 'istiod', template);
      istiod = await startIstiod({
        kubeconfig: cluster.kubeconfig,
        cacerts: await secret('cacerts'),
        supplied: { tls: await secret('istiod-tls'), ca: roots?.data ?? {} },
        env: {
          ENABLE_CA_SERVER: 'true',
          INJECT_ENABLED: 'true',
          INJECTION_WEBHOOK_CONFIG_NAME: '',
          ...Object.fromEntries(
            env.filter(({ name }) => passed.includes(name)).map(({ name, value }) => [name, value]),
          ),
        },
        args: args.filter((arg) => /^--\w+File=/.test(arg)).map((arg) => arg.replace('=/', '=./')),
      });
      return istiod;
    },

    /** Creates a pod anew, with the sidecar that istiod injects now. Gives the sidecar's `CA_ADDR`. */
    async injectPod(namespace: string, name: string): Promise<string> {
      await cluster.serviceAccount(namespace, name);
      const spec = { serviceAccountName: name, containers: [{ name: 'app', image: 'app' }] };
      const object = { apiVersion: 'v1', kind: 'Pod', metadata: { name, namespace }, spec };
      const review = { apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', request: { namespace, object } };
      const answer = await fetch(`http://${istiod?.httpAddress}/inject`, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify(review),
      });
      const { response } = await answer.json();
      if (!response.patch) throw new Error(`istiod injected nothing: ${JSON.stringify(response)}`);
      const patching = ['patch', '--local', '-f', '-', '--type', 'json', '-p', atob(response.patch), '-o', 'json'];
      const pod = JSON.parse(await cluster.kubectl(patching, JSON.stringify(object)));
      await recordPod(namespace, name, pod);
      const proxy = [...pod.spec.initContainers, ...pod.spec.containers].find((each) => each.name === 'istio-proxy');
      return proxy.env.find((variable) => variable.name === 'CA_ADDR').value;
    },
  };
}
