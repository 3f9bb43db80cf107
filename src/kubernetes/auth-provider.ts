import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { SECOND } from '../runtime/time.js';
import { runForJson } from './credential-command.js';
import { execFields, type PluginContext, type PluginCredentials, runExecPlugin } from './exec-plugin.js';

// What kubeconfigs had before credential plugins.

const text = z.string().nullish();
const configFields = z.object({
  exec: execFields.nullish(),
  tokenFile: text,
  'id-token': text,
  'access-token': text,
  expiry: text,
  'expires-on': z.coerce.number().nullish().catch(undefined),
  'cmd-path': text,
  'cmd-args': text,
  'token-key': text,
  'expiry-key': text,
});
export const authProviderFields = z.object({ name: text, config: configFields.nullish() });

export async function runAuthProvider(
  { name, config }: z.output<typeof authProviderFields>,
  context: PluginContext,
  now: number,
): Promise<PluginCredentials> {
  if (!config) return {};
  if (config.exec) return runExecPlugin(config.exec, context);
  if (config.tokenFile) return { token: await readFile(config.tokenFile, 'utf8') };
  if (name !== 'gcp' && name !== 'azure') return { token: config['id-token'] ?? undefined };

  const expiresAt = config.expiry ? Date.parse(config.expiry) : (config['expires-on'] || Infinity) * SECOND;
  if (config['access-token'] && !(expiresAt < now)) return { token: config['access-token'] };
  const path = config['cmd-path'];
  if (!path) throw new Error(`the token of auth-provider ${name} has expired; use a credential plugin (exec) instead`);
  try {
    // cmd-args is one string, for a shell to split.
    const args = ['-c', `"$0" ${config['cmd-args'] ?? ''}`, path];
    const output = await runForJson({ command: '/bin/sh', args }, context.signal);
    const token = textAt(output, config['token-key'] ?? '{.access_token}');
    if (!token) throw new Error('it printed no token at token-key');
    return {
      token,
      expiresAt: Date.parse(textAt(output, config['expiry-key'] ?? '{.token_expiry}') ?? '') || undefined,
    };
  } catch (cause) {
    throw new Error(`the command ${path} of auth-provider ${name} failed`, { cause });
  }
}

/** Follows a JSONPath of plain steps, such as `{.credential.access_token}`. */
function textAt(json: unknown, path: string): string | undefined {
  const steps = path.match(/[\w-]+/g) ?? [];
  return text.safeParse(steps.reduce((value, step) => Object(value)[step], json)).data ?? undefined;
}
