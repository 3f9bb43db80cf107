import { isIP } from 'node:net';
import { z } from 'zod';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import { explain } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import { openVault } from '../vault/client.js';
import { VaultError } from '../vault/http.js';
import { vaultPath, vaultSettings } from '../vault/settings.js';
import type { Upstream } from './upstream.js';

const engine = vaultSettings.extend({ type: z.literal('vault'), mount: vaultPath.prefault('pki') });
export const vaultLeafSettings = engine.extend({ role: vaultPath });
export const vaultCaSettings = engine.extend({ issuer: vaultPath.optional() });

type Settings = z.output<typeof engine> & { readonly role?: string; readonly issuer?: string };

const signed = z.object({
  certificate: z.string(),
  issuing_ca: z.string().nullish(),
  ca_chain: z.array(z.string()).nullish(),
});

/** Vault's PKI secrets engine. */
export function vaultUpstream(settings: Settings, context: Context): Upstream {
  const { address, mount, role, issuer } = settings;
  const vault = openVault(settings, context, `upstream ${mount}`);

  async function sign(path: string, ttl: number, fields: object): Promise<string> {
    const body = { ...fields, ttl: `${Math.ceil(ttl / SECOND)}s`, exclude_cn_from_sans: true };
    const reply = await vault.write(`${mount}/${path}`, body).catch((cause: unknown) => {
      if (!(cause instanceof VaultError && cause.status === 400)) throw cause;
      throw refusal('upstream_denied', 'the upstream CA refused the request', { cause });
    });
    const { data } = signed.safeParse(reply);
    if (!data) throw new Error(`Vault's reply has no certificate; check that ${mount} is a PKI secrets engine`);
    return [data.certificate, data.issuing_ca ?? '', ...(data.ca_chain ?? [])].join('\n');
  }

  return {
    name: `Vault's ${mount} at ${address}`,
    copiesNames: false,
    minTtl: 0,
    signLeaf: ({ csr, id, hosts, ttl }) =>
      sign(`sign/${role}`, ttl, {
        csr,
        uri_sans: id,
        alt_names: hosts.filter((host) => !isIP(host)).join(','),
        ip_sans: hosts.filter((host) => isIP(host)).join(','),
      }),
    signCa({ csr, commonName, ttl }) {
      const path = issuer ? `issuer/${issuer}/sign-intermediate` : 'root/sign-intermediate';
      // The path length is text, which is how a Vault policy compares the values of parameters.
      const fields = {
        csr,
        common_name: commonName,
        uri_sans: `spiffe://${context.trustDomain}`,
        max_path_length: '0',
      };
      // Backdated for peers whose clocks are behind. Vault refuses that while its own issuer is younger still.
      return sign(path, ttl, { ...fields, not_before_duration: '10m' }).catch((error: unknown) => {
        if (!explain(error).includes('notBefore')) throw error;
        return sign(path, ttl, fields);
      });
    },
    close: vault.close,
  };
}
