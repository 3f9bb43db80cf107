import { createHash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { type CertificateCall, type ClientSettings, createClient } from '../../src/client/client.js';
import { requestSvid } from '../../src/client/svid.js';
import { generateKey, type KeyType } from '../../src/pki/signer.js';
import { scratch } from './directory.js';
import { launch, mustRun, run } from './process.js';

// The built command, run as users run it.

export const BIN = fileURLToPath(new URL('../../dist/src/cli/main.js', import.meta.url));
export const AGENT_BUNDLE = fileURLToPath(new URL('../../dist/castellan-agent.mjs', import.meta.url));

export const WEB = 'spiffe://cluster.local/ns/demo/sa/web';
export const API = 'spiffe://cluster.local/ns/demo/sa/api';

/** A verifier that gives each token the ID beside it. */
export function staticTokens(ids: Record<string, string> = { 'web-token': WEB, 'api-token': API }) {
  const tokens = Object.entries(ids).map(([token, id]) => ({
    id,
    sha256: createHash('sha256').update(token).digest('hex'),
  }));
  return { type: 'static-token' as const, tokens };
}

/** `settings` over free ports, the default verifiers and {@link staticTokens}. */
export function testSettings(settings: Record<string, unknown> = {}) {
  return {
    http: { listen: '127.0.0.1:0' },
    verifiers: [staticTokens(), { type: 'join-token' }, { type: 'client-certificate' }],
    ...settings,
    server: { listen: '127.0.0.1:0', ...(settings.server as object) },
  };
}

/** Writes {@link testSettings} to a file and gives its path. The data directory is beside it. */
export function writeConfig(settings: Record<string, unknown> = {}, directory = scratch(), name = 'castellan.yaml') {
  const file = join(directory, name);
  writeFileSync(file, stringify(testSettings(settings)));
  return file;
}

export const castellan = (args: string[], options?: Parameters<typeof run>[2]) =>
  run(process.execPath, [BIN, ...args], options);

/** Runs an admin command that must succeed, and gives what it printed. */
export const admin = async (config: string, ...args: string[]) =>
  (await mustRun(process.execPath, [BIN, ...args, '--config', config])).trim();

export const adminJson = async (config: string, ...args: string[]) =>
  JSON.parse(await admin(config, ...args, '--json'));

export function jsonLines(text: string) {
  return text
    .split('\n')
    .slice(0, -1)
    .filter((line) => line.startsWith('{'))
    .map((line) => JSON.parse(line));
}

/** Ways to read an audit log. */
export function auditOf(read: () => string) {
  const audited = (...kinds: string[]) => jsonLines(read()).filter(({ audit }) => kinds.includes(audit));
  return {
    /** The lines of these kinds. */
    audited,
    /** The lines about requests. */
    audit: () => audited('issued', 'refused', 'refusals'),
  };
}

export type RequestOptions = Omit<CertificateCall, 'csr'> & Partial<ClientSettings> & { keyType?: KeyType };

/** Ways to call a running CA. */
export function callerOf(address: string, httpAddress: string) {
  const get = (path: string) => fetch(`http://${httpAddress}${path}`);
  const text = async (path: string) => (await get(path)).text();
  return {
    address,
    httpAddress,
    get,
    text,
    /** The value of one sample, given as it is written, labels and all. */
    async metric(sample: string) {
      const line = (await text('/metrics')).split('\n').find((candidate) => candidate.startsWith(`${sample} `));
      return line === undefined ? undefined : Number(line.slice(sample.length));
    },
    /** Gets a certificate for a new key, over a new connection. */
    async request({ keyType = 'P-256', ...options }: RequestOptions = { token: 'web-token' }) {
      const client = createClient({ server: address, ...options, roots: options.roots ?? (await text('/bundle.pem')) });
      try {
        return await requestSvid(client, await generateKey(keyType), options);
      } finally {
        client.close();
      }
    },
  };
}

export type Server = Awaited<ReturnType<typeof startServer>>;

/** Runs `castellan serve` until it is ready. */
export async function startServer(config = writeConfig(), options?: Parameters<typeof launch>[2], bin = BIN) {
  const server = launch(process.execPath, [bin, 'serve', '--config', config], options);
  const log = () => jsonLines(server.output.stderr);
  const { address, http } = await server.until(() => log().find(({ msg }) => msg === 'serving'));
  return { ...server, ...callerOf(address, http), config, log, ...auditOf(() => server.output.stdout) };
}
