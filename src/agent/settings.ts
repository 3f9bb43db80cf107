import { isIPv4 } from 'node:net';
import { join } from 'node:path';
import { z } from 'zod';
import { credentialSettings } from '../client/credentials/credential.js';
import { parseProxy } from '../client/proxy.js';
import { KEY_TYPES } from '../pki/signer.js';
import { type Address, formatAddress, parseAddress } from '../runtime/address.js';
import { explain } from '../runtime/errors.js';
import { LOG_LEVELS } from '../runtime/log.js';
import { duration, parsed, path, secret } from '../runtime/settings.js';

/** The least that any Unix allows. A longer path would be truncated silently. */
export const MAX_SOCKET_PATH_BYTES = 103;
const MODE_HELP = 'must be a mode for reading and writing, such as "0600", "0640" or "0660"';

// YAML reads 0640 as the decimal number 640, so it is the digits that count.
const mode = z
  .union([z.string(), z.int()], { error: MODE_HELP })
  .refine((value) => /^0?[46][046][046]$/.test(String(value)), MODE_HELP)
  .transform((value) => Number.parseInt(String(value), 8));
const account = z.union([z.int().min(0), z.string().regex(/^\w[\w.@$-]*$/)], { error: 'must be a name or a number' });
const permissions = z.strictObject({ owner: account.optional(), group: account.optional(), mode: mode.optional() });

const server = parsed((text) => formatAddress(parseAddress(text)));

/** The URL may hold a password, so it can be given as any secret can. */
const proxy = secret.superRefine((url, context) => {
  try {
    parseProxy(url());
  } catch (error) {
    context.addIssue({ code: 'custom', message: explain(error) });
  }
});

const socket = permissions.extend({
  socket: path.refine(
    (value) => Buffer.byteLength(value) <= MAX_SOCKET_PATH_BYTES,
    `a socket's full path is at most ${MAX_SOCKET_PATH_BYTES} bytes`,
  ),
});

/** It has to leave room for /admin/envoy.sock. */
const MAX_ENVOY_DIRECTORY_BYTES = MAX_SOCKET_PATH_BYTES - 17;

const envoy = z.strictObject({
  directory: path.refine(
    (value) => Buffer.byteLength(value) <= MAX_ENVOY_DIRECTORY_BYTES,
    `it holds sockets, so its full path is at most ${MAX_ENVOY_DIRECTORY_BYTES} bytes`,
  ),
  workload: z
    .string()
    .regex(/^[\w.-]+\/[\w.-]+$/, 'must name a WorkloadEntry as NAMESPACE/NAME')
    .optional(),
});

const reload = z.strictObject({
  command: z.tuple([z.string().min(1)], z.string(), {
    error: 'must be a list of the program and its arguments, as in [systemctl, reload, nginx]; no shell reads it',
  }),
  timeout: duration()
    .refine((value) => value < 2 ** 31, 'must be at most 24d')
    .prefault('30s'),
});

const output = permissions
  .extend({
    directory: path,
    formats: z
      .array(z.enum(['pem', 'combined', 'pkcs12']))
      .min(1)
      .default(['pem']),
    password: secret.optional(),
    reload: reload.optional(),
  })
  .refine(({ formats, password }) => formats.includes('pkcs12') === (password !== undefined), {
    path: ['password'],
    error: 'goes with the format pkcs12; give both or neither',
  });

const isTaken = (name: string): boolean => ['default', 'ROOTCA'].includes(name) || name.endsWith('-cacert');
const gateways = z
  .record(z.string().min(1), path)
  .refine((named) => !Object.keys(named).some(isTaken), 'default, ROOTCA and names that end in -cacert are taken');

function parseLoopback(text: string): Address {
  const address = parseAddress(text);
  const { host } = address;
  if (host === 'localhost' || host === '::1' || (isIPv4(host) && host.startsWith('127.'))) return address;
  throw new Error('must be on loopback, as in 127.0.0.1:15004');
}

const identitySettings = z
  .strictObject({
    servers: z.union([server.transform((one) => [one]), z.array(server).min(1)], {
      error: 'must be HOST:PORT, or a list of them',
    }),
    serverName: z.string().min(1),
    proxy,
    token: secret,
    credential: credentialSettings,
    caFile: path,
    out: path,
    keyType: z.enum(KEY_TYPES),
    ttl: duration(),
    files: permissions,
    reload,
    outputs: z.array(output),
    mounted: path,
    gateways,
    sds: socket.extend({ directories: z.array(path).optional() }),
    workloadApi: socket,
    envoy,
  })
  .partial();

const identities = z
  .record(z.string(), identitySettings)
  .refine((named) => Object.keys(named).length > 0, 'must name at least one identity')
  .refine(
    (named) => Object.keys(named).every((name) => /^[a-z0-9][\w.-]*$/i.test(name)),
    'a name is letters, digits, dots, dashes and underscores, and starts with a letter or digit',
  );

/** Nothing at the top has a default, so that flags can be laid over a file. */
export const agentSettings = identitySettings
  .extend({
    identities,
    http: z.strictObject({ listen: parsed(parseLoopback) }),
    log: z.strictObject({ level: z.enum(LOG_LEVELS).optional() }),
  })
  .partial();

export type AgentSettings = z.output<typeof agentSettings>;
export type PermissionSettings = z.output<typeof permissions>;
export type SocketSettings = z.output<typeof socket>;
export type EnvoySettings = z.output<typeof envoy>;
export type OutputSettings = z.output<typeof output>;
export type ReloadSettings = z.output<typeof reload>;

const NEED_A_CA = [
  'servers',
  'serverName',
  'proxy',
  'token',
  'credential',
  'caFile',
  'out',
  'keyType',
  'ttl',
  'files',
  'envoy',
] as const;

/** Envoy gets its certificates over SDS, so its directory brings a socket unless one is named. */
export function withDefaults(settings: AgentSettings): AgentSettings {
  const { sds, envoy } = settings;
  return sds || !envoy ? settings : { ...settings, sds: { socket: join(envoy.directory, 'sds.sock') } };
}

/** What is wrong with these settings taken together, if anything. */
export function conflictIn(settings: AgentSettings): string | undefined {
  const { servers, out, token, credential, mounted, gateways, sds, workloadApi, reload, outputs = [] } = settings;
  const ofCa = NEED_A_CA.filter((name) => settings[name] !== undefined);
  if (mounted && ofCa.length > 0) return `mounted files are served with no CA; leave out ${ofCa.join(', ')}`;
  if (mounted && !sds && !workloadApi && outputs.length === 0)
    return 'mounted files need a socket to be served on; set sds or workloadApi';
  if (gateways && !sds) return 'gateways are served over SDS; set sds.socket';
  if (!mounted && (ofCa.length > 0 || !gateways || workloadApi || reload || outputs.length > 0)) {
    if (!servers) return "give the CA's address with --server, or as servers in the file that --config names";
    if (!out) return 'give a directory for the key and certificate with --out, or as out in the file';
  }
  if (token && credential) return 'give a token or a credential, not both';
  if (sds && sds.socket === workloadApi?.socket) return 'sds and workloadApi each need a socket of their own';
  const directories = [out, mounted, ...Object.values(gateways ?? {}), ...outputs.map(({ directory }) => directory)];
  const shared = outputs.find(({ directory }) => directories.filter((other) => other === directory).length > 1);
  if (shared) return `${shared.directory} is named twice; each output needs a directory of its own`;
  return undefined;
}
