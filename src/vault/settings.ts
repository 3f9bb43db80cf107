import { z } from 'zod';
import { duration, parsed, path, secret } from '../runtime/settings.js';

function parseVaultAddress(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new Error('must be a URL such as https://vault.example.com:8200, with no user name or query');
  }
  return url.href.replace(/\/+$/, '');
}

function parseVaultPath(text: string): string {
  const trimmed = text.trim().replace(/^\/|\/$/g, '');
  if (trimmed.split('/').every((segment) => /^\w[\w.@-]*$/.test(segment))) return trimmed;
  throw new Error('must be names of letters, digits, dots, dashes and underscores, with slashes between them');
}

/** A mount, a namespace or a role. It is safe in a URL or a header, and has no slash at either end. */
export const vaultPath = parsed(parseVaultPath);

const auth = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('token'), token: secret }),
  z.strictObject({
    type: z.literal('kubernetes'),
    role: z.string().min(1),
    mount: vaultPath.prefault('kubernetes'),
    tokenFile: path.prefault('/var/run/secrets/kubernetes.io/serviceaccount/token'),
  }),
]);

/** How to reach Vault. Each user of it extends this with a `type` and a `mount`. */
export const vaultSettings = z.strictObject({
  address: parsed(parseVaultAddress),
  caFile: path.optional(),
  namespace: vaultPath.optional(),
  auth,
  timeout: duration().prefault('10s'),
});
export type VaultSettings = z.output<typeof vaultSettings>;
