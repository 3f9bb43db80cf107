import { z } from 'zod';
import { fetchText, httpOrigin } from '../../runtime/http-text.js';

export const gcpCredentialSettings = z.strictObject({
  type: z.literal('gcp'),
  /** What the CA's verifier expects: by default, its trust domain. */
  audience: z.string().min(1),
  endpoint: httpOrigin.prefault('http://metadata.google.internal'),
});

/** The instance's identity token. Only the full format names the instance and its project. */
export async function gcpToken({ audience, endpoint }: z.output<typeof gcpCredentialSettings>): Promise<string> {
  const url = new URL('/computeMetadata/v1/instance/service-accounts/default/identity', endpoint);
  url.search = new URLSearchParams({ audience, format: 'full' }).toString();
  return (await fetchText(url, { headers: { 'metadata-flavor': 'Google' } })).trim();
}
