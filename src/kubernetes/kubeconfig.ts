import { readFile } from 'node:fs/promises';
import type { RequestOptions } from 'node:https';
import { dirname, resolve } from 'node:path';
import { parseDocument } from 'yaml';
import { z } from 'zod';
import { UsageError } from '../runtime/errors.js';
import { lazy } from '../runtime/once.js';
import type { Access, ClusterCredentials } from './access.js';

const text = z.string().nullish();
const clusterFields = z.looseObject({
  server: z.string(),
  'certificate-authority': text,
  'certificate-authority-data': text,
  'tls-server-name': text,
});
const userFields = z.looseObject({
  token: text,
  tokenFile: text,
  'client-certificate': text,
  'client-certificate-data': text,
  'client-key': text,
  'client-key-data': text,
});
const contextFields = z.object({ cluster: z.string(), user: text, namespace: text });
const name = z.string();
const kubeconfigFields = z.object({
  'current-context': text,
  clusters: z.array(z.object({ name, cluster: clusterFields })).nullish(),
  users: z.array(z.object({ name, user: userFields.nullish() })).nullish(),
  contexts: z.array(z.object({ name, context: contextFields })).nullish(),
});

interface Chosen {
  readonly context: string;
  readonly namespace?: string;
  readonly server: URL;
  readonly cluster: z.output<typeof clusterFields>;
  readonly user: z.output<typeof userFields>;
}

/** Ignoring one of these would send our calls another way, or as someone else, than the file says. */
const UNSUPPORTED = ['insecure-skip-tls-verify', 'proxy-url', 'as', 'username'];
const PLUGINS = ['exec', 'auth-provider'];
const FILES = ['certificate-authority', 'client-certificate', 'client-key', 'tokenFile'];

/** An operator's own kubeconfig. It is read again with each refresh, so new credentials in it are picked up. */
export async function fromKubeconfigFile(file: string, context?: string): Promise<Access> {
  async function read(): Promise<Chosen> {
    const content = await readFile(file, 'utf8').catch((cause: unknown) => {
      throw new UsageError(`cannot read the kubeconfig ${file}`, { cause });
    });
    return choose(content, file, context);
  }
  const first = await read();
  const plugin = lazy(() => pluginOf(file, first.context));
  async function credentials(): Promise<ClusterCredentials> {
    const chosen = await read();
    if (chosen.server.href !== first.server.href)
      throw new Error(`${file} now names another server; restart to use it`);
    const own = await credentialsOf(chosen, dirname(file));
    if (!fieldIn(chosen, PLUGINS)) return own;
    const { authorization, tls } = await (await plugin())();
    return { authorization, tls: { ...own.tls, ...tls } };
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
  const document = parseDocument(content, { merge: true });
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
  const server = URL.canParse(cluster.server) ? new URL(cluster.server) : undefined;
  if (server?.protocol !== 'https:') throw refuse(`must give cluster "${entry.cluster}" an https:// server`);

  const chosen = { context, namespace: entry.namespace || undefined, server, cluster, user: user?.user ?? {} };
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
  const token = ((await content(undefined, user.tokenFile)) ?? user.token)?.trim();
  return {
    authorization: token ? `Bearer ${token}` : undefined,
    tls: {
      ca: await content(cluster['certificate-authority-data'], cluster['certificate-authority']),
      cert: await content(user['client-certificate-data'], user['client-certificate']),
      key: await content(user['client-key-data'], user['client-key']),
      servername: cluster['tls-server-name'] || undefined,
    },
  };
}

/** Credential plugins are the one job that is worth the official client's half second and 70 MB. */
async function pluginOf(file: string, context: string): Promise<Access['credentials']> {
  const { KubeConfig } = await import('@kubernetes/client-node');
  const config = new KubeConfig();
  config.loadFromFile(file);
  config.setCurrentContext(context);
  return async () => {
    const headers: Record<string, string> = {};
    const options: RequestOptions = { headers };
    await config.applyToHTTPSOptions(options);
    const { cert, key } = options;
    return { authorization: headers.Authorization, tls: cert && key ? { cert: String(cert), key: String(key) } : {} };
  };
}
