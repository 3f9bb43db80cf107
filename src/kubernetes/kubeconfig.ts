import { readFile } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { parseDocument } from 'yaml';
import { z } from 'zod';
import { UsageError } from '../runtime/errors.js';
import { MINUTE } from '../runtime/time.js';
import type { Access, ClusterCredentials, CredentialsRequest } from './access.js';
import { authProviderFields, runAuthProvider } from './auth-provider.js';
import { execFields, type PluginCredentials, runExecPlugin } from './exec-plugin.js';

const text = z.string().nullish();
const clusterFields = z.looseObject({
  server: text,
  'certificate-authority': text,
  'certificate-authority-data': text,
  'tls-server-name': text,
  extensions: z
    .array(z.object({ name: text, extension: z.unknown().optional() }))
    .nullish()
    .catch(undefined),
});
const userFields = z.looseObject({
  token: text,
  tokenFile: text,
  'client-certificate': text,
  'client-certificate-data': text,
  'client-key': text,
  'client-key-data': text,
});
const contextFields = z.object({ cluster: text, user: text, namespace: text });
/** Read only for the chosen user, so that another's plugin is no concern of ours. */
const pluginFields = z.object({ exec: execFields.nullish(), 'auth-provider': authProviderFields.nullish() });
const name = z.string();
const kubeconfigFields = z.object({
  'current-context': text,
  clusters: z.array(z.object({ name, cluster: clusterFields.nullish() })).nullish(),
  users: z.array(z.object({ name, user: userFields.nullish() })).nullish(),
  contexts: z.array(z.object({ name, context: contextFields.nullish() })).nullish(),
});

interface Chosen {
  readonly namespace?: string;
  readonly server: URL;
  readonly cluster: z.output<typeof clusterFields>;
  readonly user: z.output<typeof userFields>;
}

/** Ignoring one of these would send our calls another way, or as someone else, than the file says. */
const UNSUPPORTED = ['insecure-skip-tls-verify', 'proxy-url', 'as', 'username'];
const PLUGINS = ['exec', 'auth-provider'];
const FILES = ['certificate-authority', 'client-certificate', 'client-key', 'tokenFile'];
/** Credentials are refreshed once a minute, so those that end sooner than this are not kept. */
const EXPIRY_MARGIN = 2 * MINUTE;

/** An operator's own kubeconfig. It is read again with each refresh, so new credentials in it are picked up. */
export async function fromKubeconfigFile(file: string, context?: string): Promise<Access> {
  async function read(): Promise<Chosen> {
    const content = await readFile(file, 'utf8').catch((cause: unknown) => {
      throw new UsageError(`cannot read the kubeconfig ${file}`, { cause });
    });
    return choose(content, file, context);
  }
  const first = await read();
  let cached: (PluginCredentials & { user: Chosen['user'] }) | undefined;

  async function credentials({ refused, signal }: CredentialsRequest = {}): Promise<ClusterCredentials> {
    const chosen = await read();
    if (chosen.server.href !== first.server.href)
      throw new Error(`${file} now names another server; restart to use it`);
    const own = await credentialsOf(chosen, dirname(file));
    if (!fieldIn(chosen, PLUGINS)) return own;
    const lasting = (cached?.expiresAt ?? 0) > Date.now() + EXPIRY_MARGIN;
    if (!cached || refused || !lasting || !isDeepStrictEqual(cached.user, chosen.user)) {
      cached = undefined;
      cached = { ...(await runPlugin(chosen, file, own.tls, signal)), user: chosen.user };
    }
    return { authorization: own.authorization ?? bearer(cached.token), tls: { ...own.tls, ...cached.tls } };
  }
  return { server: first.server, namespace: first.namespace, credentials };
}

/** A kubeconfig from a Secret. Whoever wrote it must not get to run our programs or be sent our files. */
export function fromKubeconfigText(content: string, origin: string): Access {
  const chosen = choose(content, origin);
  const forbidden = fieldIn(chosen, [...PLUGINS, ...FILES]);
  if (forbidden) throw new UsageError(`${origin} uses ${forbidden}, which a Secret may not; embed the credentials`);
  return { server: chosen.server, namespace: chosen.namespace, credentials: () => credentialsOf(chosen, '.') };
}

function choose(content: string, origin: string, wanted?: string): Chosen {
  const refuse = (problem: string): UsageError => new UsageError(`${origin} ${problem}`);
  if (content.includes('\0')) throw refuse('is UTF-16, or is not text; save it as UTF-8');
  const document = parseDocument(content.replace(/\r\n?/g, '\n'), { merge: true });
  // The parser's own message quotes the line, which may hold a key.
  const [fault] = document.errors;
  if (fault) throw refuse(`is not valid YAML at line ${fault.linePos?.[0].line} (${fault.code})`);
  const { data, error } = kubeconfigFields.safeParse(document.toJS());
  if (!data) throw refuse(`is not a kubeconfig: ${error.issues[0]?.path.join('.') || 'the top level'} is malformed`);

  const contexts = data.contexts ?? [];
  const context = wanted || data['current-context'] || (contexts.length === 1 ? contexts[0]?.name : undefined);
  const entry = contexts.find(({ name }) => name === context)?.context;
  if (!context || !entry) {
    const known = contexts.map(({ name }) => name).join(', ') || 'none';
    throw refuse(`has no ${context ? `context "${context}"` : 'current-context'}; its contexts are: ${known}`);
  }
  const cluster = data.clusters?.find(({ name }) => name === entry.cluster)?.cluster;
  if (!cluster) throw refuse(`has no cluster "${entry.cluster}", which context "${context}" names`);
  const user = data.users?.find(({ name }) => name === entry.user);
  if (entry.user && !user) throw refuse(`has no user "${entry.user}", which context "${context}" names`);
  const server = cluster.server && URL.canParse(cluster.server) ? new URL(cluster.server) : undefined;
  if (server?.protocol !== 'https:') throw refuse(`must give cluster "${entry.cluster}" an https:// server`);

  const chosen = { namespace: entry.namespace || undefined, server, cluster, user: user?.user ?? {} };
  const unsupported = fieldIn(chosen, UNSUPPORTED);
  if (unsupported) throw refuse(`uses ${unsupported}, which is not supported; remove it`);
  return chosen;
}

function fieldIn({ cluster, user }: Chosen, fields: readonly string[]): string | undefined {
  return fields.find((field) => cluster[field] || user[field]);
}

async function credentialsOf({ cluster, user }: Chosen, directory: string): Promise<ClusterCredentials> {
  async function content(data: string | null | undefined, file?: string | null): Promise<string | undefined> {
    if (data) return Buffer.from(data, 'base64').toString();
    return file ? readFile(resolve(directory, file), 'utf8') : undefined;
  }
  return {
    authorization: bearer((await content(undefined, user.tokenFile)) ?? user.token),
    tls: {
      ca: await content(cluster['certificate-authority-data'], cluster['certificate-authority']),
      cert: await content(user['client-certificate-data'], user['client-certificate']),
      key: await content(user['client-key-data'], user['client-key']),
      servername: cluster['tls-server-name'] || undefined,
    },
  };
}

function bearer(token: string | null | undefined): string | undefined {
  return token?.trim() ? `Bearer ${token.trim()}` : undefined;
}

function runPlugin(
  { cluster, user }: Chosen,
  file: string,
  { ca, servername }: ClusterCredentials['tls'],
  signal?: AbortSignal,
): Promise<PluginCredentials> {
  const { data, error } = pluginFields.safeParse(user);
  if (!data)
    throw new UsageError(`${file} is not a kubeconfig: the user's ${error.issues[0]?.path.join('.')} is malformed`);
  const info = {
    server: cluster.server,
    'tls-server-name': servername,
    'certificate-authority-data': ca && Buffer.from(ca).toString('base64'),
    config: cluster.extensions?.find(({ name }) => name === 'client.authentication.k8s.io/exec')?.extension,
  };
  const context = { directory: dirname(file), cluster: info, signal };
  return data.exec
    ? runExecPlugin(data.exec, context)
    : runAuthProvider(data['auth-provider'] ?? {}, context, Date.now());
}
