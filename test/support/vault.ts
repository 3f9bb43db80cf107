import { join } from 'node:path';
import { scratch } from './directory.js';
import { freePort, launch } from './process.js';
import { fromConda } from './programs.js';

export type TestVault = Awaited<ReturnType<typeof startVault>>;

const ROOT_TOKEN = 'root';

/** A real Vault in dev mode, on loopback. It ends with the test file. */
export async function startVault() {
  const program = await fromConda('vault', 'vault');
  const listen = `127.0.0.1:${await freePort()}`;
  const address = `http://${listen}`;
  // Left to itself it would also take the next port up, which may not be free.
  const home = scratch({ 'vault.hcl': 'disable_clustering = true\n' });
  const flags = [`-dev-listen-address=${listen}`, `-dev-root-token-id=${ROOT_TOKEN}`, '-dev-no-store-token'];
  const server = launch(program, ['server', '-dev', ...flags, `-config=${join(home, 'vault.hcl')}`], {
    env: { HOME: home, SNOWFLAKE_DISABLE_PLATFORM_DETECTION: 'true', CHECKPOINT_DISABLE: '1' },
  });

  /** Calls the API as root. */
  async function api(method: string, path: string, body?: object) {
    const response = await fetch(`${address}/v1/${path}`, {
      method,
      headers: { 'x-vault-token': ROOT_TOKEN },
      body: body && JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text ? JSON.parse(text) : {};
  }
  await server.until(() => api('GET', 'sys/mounts/secret'));

  let policies = 0;
  /** Stores a policy, and gives its name. */
  async function policy(hcl: string) {
    const name = `policy-${++policies}`;
    await api('PUT', `sys/policies/acl/${name}`, { policy: hcl });
    return name;
  }

  return {
    ...server,
    address,
    api,
    policy,
    /** A token with this policy and the default one. `options` are those of auth/token/create. */
    async token(hcl: string, options: object = {}): Promise<string> {
      return (await api('POST', 'auth/token/create', { policies: [await policy(hcl)], ...options })).auth.client_token;
    },
    /** The settings that reach it with `token`. */
    settings: (token = ROOT_TOKEN) => ({ address, auth: { type: 'token' as const, token }, timeout: '60s' }),
  };
}
