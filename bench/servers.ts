import { once } from 'node:events';
import { request } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { parse } from 'yaml';
import { lazy } from '../src/runtime/once.js';
import { startServer, staticTokens, writeConfig } from '../test/support/castellan.js';
import { scratch } from '../test/support/directory.js';
import { buildGo } from '../test/support/interop.js';
import { startIstiod } from '../test/support/istio.js';
import { cacerts, makeCa } from '../test/support/openssl.js';
import { freePort, launch, mustRun, type Process } from '../test/support/process.js';
import { CHECKOUT, fromConda } from '../test/support/programs.js';
import type { Mesh } from './mesh.js';

// The servers that are compared. Each is started afresh for each case.

export type Signer = 'P-256' | 'RSA-2048';

export interface Caller {
  token: string;
  id: string;
}

export interface Target {
  name: string;
  /** Absent where nothing is signed. */
  signer?: Signer;
  process: Pick<Process, 'child' | 'stop'>;
  protocol: 'istio' | 'empty' | 'vault';
  address: string;
  serverName: string;
  roots: string;
  callers: Caller[];
  /** Present where tokens are Kubernetes'. */
  mesh?: Mesh;
}

const LOCAL = { protocol: 'istio', serverName: '127.0.0.1' } as const;

export const TOKEN_CALLERS: Caller[] = Array.from({ length: 1000 }, (_, n) => ({
  token: crypto.randomUUID(),
  id: `spiffe://cluster.local/ns/bench/sa/app-${n}`,
}));

/** With its ledger and its audit log, and otherwise at its defaults. */
async function castellanWith(signer: Signer, settings: object) {
  const config = writeConfig({ authority: { keyType: signer }, audit: { file: 'audit.log' }, ...settings });
  const server = await startServer(config);
  return { ...LOCAL, signer, process: server, address: server.address, roots: await server.text('/bundle.pem') };
}

export async function castellan(signer: Signer, settings: object = {}): Promise<Target> {
  const verifiers = [staticTokens(Object.fromEntries(TOKEN_CALLERS.map(({ token, id }) => [token, id])))];
  return { name: 'Castellan', callers: TOKEN_CALLERS, ...(await castellanWith(signer, { verifiers, ...settings })) };
}

export const helm = () => fromConda('kubernetes-helm', 'helm');

/** The configuration file that the chart renders by default, less its listeners. */
const chartConfig = lazy(async () => {
  const args = ['template', join(CHECKOUT, 'deploy/helm/castellan'), '--show-only', 'templates/configmap.yaml'];
  const { server, http: _, ...config } = parse(parse(await mustRun(await helm(), args)).data['castellan.yaml']);
  return { ...config, server: { workers: server.workers } };
});

/** One replica as the chart installs it. Every such replica shares one CA, as those of a release do. */
export async function castellanAsCharted(mesh: Mesh, name = 'Castellan', verifier: object = {}): Promise<Target> {
  const config = await chartConfig();
  const settings = {
    ...config,
    verifiers: [{ ...config.verifiers[0], ...verifier }],
    kubernetes: { kubeconfig: mesh.kubeconfig, namespace: 'istio-system' },
  };
  return { name, mesh, callers: mesh.callers, ...(await castellanWith('P-256', settings)) };
}

/** The chart's verifier, on the SQLite store, which has a ledger. */
export async function castellanWithLedger(mesh: Mesh): Promise<Target> {
  const settings = { verifiers: (await chartConfig()).verifiers, kubernetes: { kubeconfig: mesh.kubeconfig } };
  return { name: 'Castellan with a ledger', mesh, callers: mesh.callers, ...(await castellanWith('P-256', settings)) };
}

/** With RSA-2048 it makes its own root, as it does by default. `unthrottled` lifts its limit on API calls. */
export async function istiod(signer: Signer, mesh: Mesh, unthrottled: boolean): Promise<Target> {
  const ca = signer === 'P-256' ? makeCa() : undefined;
  const args = unthrottled ? ['--kubernetesApiQPS=100000', '--kubernetesApiBurst=100000'] : [];
  // Two with different roots would overwrite one ConfigMap without end.
  const env = { PILOT_CA_CERT_CONFIGMAP: `root-${signer.toLowerCase()}` };
  const process = await startIstiod({ kubeconfig: mesh.kubeconfig, cacerts: ca && cacerts(ca), args, env });
  return {
    name: unthrottled ? 'istiod' : 'istiod with its API limit',
    signer,
    process,
    protocol: 'istio',
    address: process.address,
    serverName: 'istiod.istio-system.svc',
    roots: ca?.cert ?? (await mesh.istiodRoot()),
    callers: mesh.callers,
    mesh,
  };
}

const servingUnder = (ca) => makeCa({ extensions: ['subjectAltName=IP:127.0.0.1', 'extendedKeyUsage=serverAuth'] }, ca);

/** A server of the benchmark's own, which reads its settings on standard input and prints its address. */
async function ownServer(signer: Signer, program: string, args: string[], settings: object) {
  const ca = makeCa({ keyType: signer });
  const server = launch(program, args, { input: JSON.stringify({ ca, serving: servingUnder(ca), ...settings }) });
  const address = await server.until(() => server.output.stdout.trim());
  return { ...LOCAL, process: server, address, roots: ca.cert, callers: TOKEN_CALLERS };
}

export async function goBaseline(signer: Signer): Promise<Target> {
  const server = await ownServer(signer, await buildGo('baseline'), [], { callers: TOKEN_CALLERS });
  return { ...server, name: 'Go baseline', signer };
}

/** What a call costs before any of a CA's work. */
export async function floor(library: 'grpc-js' | 'grpc-go'): Promise<Target> {
  const server =
    library === 'grpc-js'
      ? await ownServer('P-256', process.execPath, [join(CHECKOUT, 'bench/empty-server.js')], {})
      : await ownServer('P-256', await buildGo('baseline'), [], { empty: true });
  return { ...server, name: `An empty call, ${library}`, protocol: 'empty' };
}

/** In dev mode, so its storage is in memory and it has no audit device: both spare it work that Castellan does. */
export async function vault(signer: Signer): Promise<Target> {
  const ca = makeCa({ keyType: signer });
  const serving = servingUnder(ca);
  const address = `127.0.0.1:${await freePort()}`;
  const listener = `listener "tcp" {\n address = "${address}"\n tls_cert_file = "tls.crt"\n tls_key_file = "tls.key"\n}`;
  const cwd = scratch({
    'tls.crt': serving.cert,
    'tls.key': serving.key,
    'vault.hcl': `disable_clustering = true\n${listener}\n`,
  });
  const flags = [`-dev-listen-address=127.0.0.1:${await freePort()}`, '-dev-root-token-id=root', '-dev-no-store-token'];
  const process = launch(
    await fromConda('vault', 'vault'),
    ['server', '-dev', ...flags, `-config=${join(cwd, 'vault.hcl')}`],
    {
      cwd,
      env: { HOME: cwd, SNOWFLAKE_DISABLE_PLATFORM_DETECTION: 'true', CHECKPOINT_DISABLE: '1' },
    },
  );

  async function post(path: string, body: object) {
    const options = { method: 'POST', ca: ca.cert, headers: { 'x-vault-token': 'root' } };
    const [response] = await once(
      request(`https://${address}/v1/${path}`, options).end(JSON.stringify(body)),
      'response',
    );
    if (response.statusCode >= 300) throw new Error(`Vault refused ${path}: ${JSON.stringify(await json(response))}`);
    return response.statusCode === 204 ? response.resume() : json(response);
  }
  await process.until(() => post('sys/mounts/pki', { type: 'pki', config: { max_lease_ttl: '87600h' } }));
  // Vault will not backdate a leaf to before its CA began.
  await sleep(2000);
  await post('pki/config/ca', { pem_bundle: ca.key + ca.cert });
  const role = {
    allowed_uri_sans: 'spiffe://cluster.local/*',
    require_cn: false,
    key_type: 'any',
    use_csr_sans: false,
    not_before_duration: '1s',
  };
  await post('pki/roles/mesh', role);
  await post('sys/policies/acl/mesh', { policy: 'path "pki/sign/mesh" { capabilities = ["update"] }' });
  const { auth } = await post('auth/token/create', { policies: ['mesh'] });
  const callers = TOKEN_CALLERS.map(({ id }) => ({ id, token: auth.client_token }));
  return { ...LOCAL, name: 'Vault PKI', signer, process, protocol: 'vault', address, roots: ca.cert, callers };
}
