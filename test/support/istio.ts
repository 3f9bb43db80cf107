import { createPrivateKey } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { join, resolve } from 'node:path';
import { stringify } from 'yaml';
import { svidOf } from '../../src/client/svid.js';
import { scratch, writeFiles } from './directory.js';
import { launch } from './process.js';

// Istio's own programs, unmodified. Each gets an empty environment and a directory of its own.

type Program = 'pilot-agent' | 'pilot-discovery' | 'ztunnel';
type Env = Record<string, string | undefined>;

export function istioProgram(name: Program | 'cert-manager-controller' | 'cert-manager.crds.yaml') {
  const directory = process.env.ISTIO_BIN;
  if (!directory) throw new Error('set ISTIO_BIN to a directory that holds pilot-agent, pilot-discovery and ztunnel');
  const program = resolve(directory, name);
  if (!existsSync(program)) throw new Error(`ISTIO_BIN is ${directory}, which does not hold ${name}`);
  return program;
}

function start(name: Program, args: string[], cwd: string, env: Env) {
  const program = istioProgram(name);
  if (Object.values(networkInterfaces()).some((addresses) => addresses?.some(({ internal }) => !internal))) {
    throw new Error(`${name} runs only where there is no network but loopback; use npm run test:istio`);
  }
  const peer = launch(program, args, { cwd, env: { HOME: cwd, ...env } });
  const log = () => peer.output.stdout + peer.output.stderr;
  /** As a process's own, but a failure shows the log, which Istio writes to standard output. */
  const until = <T>(probe: () => T | Promise<T>, timeout?: number) =>
    peer.until(probe, timeout).catch((cause) => {
      throw new Error(`${name} logged:\n${log().slice(-4000)}`, { cause });
    });
  return { ...peer, directory: cwd, log, until };
}

export interface CaOptions {
  /** `127.0.0.1:PORT`. */
  address: string;
  /** PEM. */
  roots: string;
  /** Added to the environment. Undefined removes a variable. */
  env?: Env;
}

export const AGENT_TOKEN_FILE = 'var/run/secrets/tokens/istio-token';

/**
 * pilot-agent with no Envoy, writing its certificate to `out/`. As a sidecar it trusts `root-cert.pem` in its
 * directory. As a `vm` it trusts, and renews with, what is in `out/`. Give an earlier one's `directory` to restart it.
 */
export function startPilotAgent(
  options: CaOptions & { token?: string; ttl?: string; vm?: boolean; directory?: string },
) {
  const { address, roots, token, ttl = '10m', vm, env, directory = scratch() } = options;
  const rootFile = vm ? 'out/root-cert.pem' : 'root-cert.pem';
  mkdirSync(join(directory, 'out'), { recursive: true });
  writeFiles(directory, {
    [rootFile]: roots,
    // Turns off the status server, whose port is fixed.
    'etc/istio/pod/annotations': 'status.sidecar.istio.io/port="0"\n',
    ...(token && { [AGENT_TOKEN_FILE]: token }),
  });
  const agent = start('pilot-agent', ['proxy', 'sidecar'], directory, {
    DISABLE_ENVOY: 'true',
    GRPC_XDS_BOOTSTRAP: '',
    CA_ADDR: address,
    ...(vm ? { PROV_CERT: './out' } : { CA_ROOT_CA: `./${rootFile}`, XDS_ROOT_CA: `./${rootFile}` }),
    PROXY_CONFIG: JSON.stringify({ discoveryAddress: '127.0.0.1:1' }),
    OUTPUT_CERTS: './out',
    SECRET_TTL: ttl,
    INSTANCE_IP: '127.0.0.1',
    POD_NAME: 'web',
    POD_NAMESPACE: 'demo',
    SERVICE_ACCOUNT: 'web',
    TRUST_DOMAIN: 'cluster.local',
    ISTIO_META_CLUSTER_ID: 'Kubernetes',
    ...env,
  });
  const read = (name: string) => readFileSync(join(directory, 'out', name), 'utf8');
  return {
    ...agent,
    read,
    /** Waits until the three files agree with one another, and hold another certificate than `previous`. */
    svid: (previous?: ReturnType<typeof svidOf>) =>
      agent.until(() => {
        const reply = { chain: [read('cert-chain.pem')], roots: read('root-cert.pem') };
        const svid = svidOf(createPrivateKey(read('key.pem')), reply);
        return svid.chain[0].serial === previous?.chain[0].serial ? undefined : svid;
      }),
  };
}

export interface ZtunnelCertificate {
  identity: string;
  state: string;
  certChain: { pem: string; serialNumber: string }[];
  rootCerts: { pem: string }[];
}

/** ztunnel in shared mode, which asks for a certificate for each workload. Its ports are fixed: run one at a time. */
export function startZtunnel(
  options: CaOptions & { token: string; node?: string; workloads: { namespace: string; serviceAccount: string }[] },
) {
  const { address, roots, token, node = 'node1', env } = options;
  const workloads = options.workloads.map((workload, index) => ({
    ...workload,
    uid: `workload-${index}`,
    name: `workload-${index}`,
    trustDomain: 'cluster.local',
    workloadIps: [`127.0.1.${index + 1}`],
    protocol: 'HBONE',
    node,
    services: {},
  }));
  const directory = scratch({ 'workloads.yaml': stringify({ workloads }), 'root-cert.pem': roots, token });
  const ztunnel = start('ztunnel', [], directory, {
    XDS_ADDRESS: '',
    LOCAL_XDS_PATH: './workloads.yaml',
    NODE_NAME: node,
    CA_ADDRESS: `https://${address}`,
    CA_ROOT_CA: join(directory, 'root-cert.pem'),
    AUTH_TOKEN: join(directory, 'token'),
    ISTIO_META_CLUSTER_ID: 'Kubernetes',
    ISTIO_META_DNS_CAPTURE: 'false',
    IPV6_ENABLED: 'false',
    PROXY_MODE: 'shared',
    INPOD_UDS: './absent.sock',
    ...env,
  });
  return {
    ...ztunnel,
    /** What ztunnel's admin page says of `id`. Each `pem` is base64 of the PEM text. */
    async certificate(id: string): Promise<ZtunnelCertificate | undefined> {
      const { certificates } = await (await fetch('http://127.0.0.1:15000/config_dump')).json();
      return certificates.find(({ identity }: ZtunnelCertificate) => identity === id);
    },
  };
}

export interface IstiodOptions {
  /** Of a cluster that has the namespace `istio-system`. */
  kubeconfig: string;
  /** Files for `cacerts`. Without them istiod makes a root and keeps it in the Secret `istio-ca-secret`. */
  cacerts?: Record<string, string>;
  /** Turns istiod's CA off, and mounts these as Istio's chart does: the Secret `istiod-tls` and the root ConfigMap. */
  supplied?: { tls: Record<string, string>; ca: Record<string, string> };
  env?: Env;
  /** More flags. */
  args?: string[];
}

// The network namespace is ours alone. These ports lie below those that istiod's own connections may take as it starts.
let lastPort = 20_000;
const nextAddress = () => `127.0.0.1:${++lastPort}`;

/** Runs istiod until it is ready. `address` is its TLS port, whose certificate names `istiod.istio-system.svc`. */
export async function startIstiod({ kubeconfig, cacerts = {}, supplied, env, args = [] }: IstiodOptions) {
  const directory = scratch();
  writeFiles(join(directory, 'etc/cacerts'), cacerts);
  writeFiles(join(directory, 'var/run/secrets/istiod/tls'), supplied?.tls ?? {});
  writeFiles(join(directory, 'var/run/secrets/istiod/ca'), supplied?.ca ?? {});
  const [address, grpcAddress, httpAddress, monitoringAddress] = Array.from({ length: 4 }, nextAddress);
  const flags = [
    'discovery',
    `--kubeconfig=${kubeconfig}`,
    `--secureGRPCAddr=${address}`,
    `--httpAddr=${httpAddress}`,
    `--monitoringAddr=${monitoringAddress}`,
    `--grpcAddr=${grpcAddress}`,
    '--httpsAddr=',
    '--ctrlz_port=0',
  ];
  const istiod = start('pilot-discovery', [...flags, ...args], directory, {
    POD_NAMESPACE: 'istio-system',
    POD_NAME: 'istiod',
    ISTIOD_CUSTOM_HOST: '127.0.0.1',
    INJECT_ENABLED: 'false',
    VALIDATION_WEBHOOK_CONFIG_NAME: '',
    CA_TRUSTED_NODE_ACCOUNTS: 'istio-system/ztunnel',
    ENABLE_CA_SERVER: String(!supplied),
    ...env,
  });
  await istiod.until(async () => (await fetch(`http://${httpAddress}/ready`)).ok);
  return { ...istiod, address, grpcAddress, httpAddress, monitoringAddress };
}
