import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { z } from 'zod';
import type { ClusterCredentials } from './access.js';
import { runForJson } from './credential-command.js';

// client-go's credential plugins: https://kubernetes.io/docs/reference/config-api/client-authentication.v1/

const scalar = z.union([z.string(), z.number(), z.boolean()]).transform(String);

export const execFields = z.object({
  command: z.string().min(1),
  args: z.array(scalar).nullish(),
  env: z.array(z.object({ name: z.string(), value: scalar.nullish() })).nullish(),
  apiVersion: z.string().nullish(),
  installHint: z.string().nullish(),
  provideClusterInfo: z.boolean().nullish(),
});

const text = z.string().nullish();
const execCredential = z.object({
  status: z
    .object({ token: text, clientCertificateData: text, clientKeyData: text, expirationTimestamp: text })
    .refine(({ token, clientCertificateData, clientKeyData }) => token || (clientCertificateData && clientKeyData)),
});

export interface PluginCredentials {
  readonly token?: string;
  readonly tls?: Pick<ClusterCredentials['tls'], 'cert' | 'key'>;
  /** Without it, they are fetched again at each refresh. */
  readonly expiresAt?: number;
}

export interface PluginContext {
  /** The kubeconfig's. */
  readonly directory: string;
  /** For a plugin that asks for it with `provideClusterInfo`. */
  readonly cluster: object;
  readonly signal?: AbortSignal;
}

export async function runExecPlugin(
  exec: z.output<typeof execFields>,
  { directory, cluster, signal }: PluginContext,
): Promise<PluginCredentials> {
  const info = {
    kind: 'ExecCredential',
    apiVersion: exec.apiVersion ?? 'client.authentication.k8s.io/v1beta1',
    spec: { interactive: false, ...(exec.provideClusterInfo && { cluster }) },
  };
  const own = Object.fromEntries((exec.env ?? []).map(({ name, value }) => [name, value ?? '']));
  const env = { ...own, KUBERNETES_EXEC_INFO: JSON.stringify(info) };
  // kubectl looks beside the kubeconfig. Release 0.1.0 looked in the working directory, which must go on working.
  const beside = resolve(directory, exec.command);
  const command =
    exec.command.includes('/') && (existsSync(beside) || !existsSync(exec.command)) ? beside : exec.command;
  try {
    const { data } = execCredential.safeParse(await runForJson({ command, args: exec.args ?? [], env }, signal));
    if (!data) throw new Error('it printed no ExecCredential with a token, or with a certificate and its key');
    const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = data.status;
    const expiresAt = Date.parse(expirationTimestamp ?? '') || undefined;
    return { token: token || undefined, tls: cert && key ? { cert, key } : undefined, expiresAt };
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== 'ENOENT')
      throw new Error(`the credential plugin ${command} failed`, { cause });
    throw new Error(`the credential plugin ${command} is not there; ${exec.installHint?.trim() || 'install it'}`);
  }
}
