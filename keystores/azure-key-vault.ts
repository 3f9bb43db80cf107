import { createHash, createPublicKey, randomUUID } from 'node:crypto';
import { z } from 'zod';
import { describeKey, ecdsaToDer, type KeyType, signatureScheme } from '../src/pki/signer.js';
import { type CloudApi, type CloudRequest, hasCode, tolerate } from './cloud-api.js';
import { type Claims, createOnce } from './create-once.js';
import type { KeyStore, Warn } from './keystore.js';

export interface AzureKeyVaultOptions {
  readonly api: CloudApi;
  /** The vault's origin. */
  readonly vault: string;
  readonly protection: 'software' | 'hsm';
  readonly claims: Claims;
  readonly warn: Warn;
}

const API_VERSION = '7.4';
const MAY = {
  read: 'Microsoft.KeyVault/vaults/keys/read',
  create: 'Microsoft.KeyVault/vaults/keys/create/action',
  sign: 'Microsoft.KeyVault/vaults/keys/sign/action',
  delete: 'Microsoft.KeyVault/vaults/keys/delete',
};
const NAME_TAG = 'castellan-key';
const SOFT_DELETED = ['ObjectIsDeletedButRecoverable', 'ObjectIsBeingDeleted'];
/** In seconds. Versions of ours that are this close in age come from replicas that raced. */
const RACE = 600;

const attributes = z.object({ enabled: z.boolean().default(true), created: z.number().default(0) });
const publicPart = z.string().optional();
const keyReply = z.object({
  key: z.object({
    kid: z.string(),
    kty: z.string(),
    key_ops: z.array(z.string()).default([]),
    ...{ crv: publicPart, x: publicPart, y: publicPart, n: publicPart, e: publicPart },
  }),
  attributes,
});
const keyItem = z.object({ kid: z.string(), attributes, tags: z.record(z.string(), z.string()).nullish() });
const listReply = z.object({ value: z.array(keyItem), nextLink: z.url().nullish() });
const signReply = z.object({ value: z.string() });

/** `NAME` or `NAME/VERSION`, from a key's URL. */
const referenceOf = (kid: string): string => new URL(kid).pathname.replace(/^\/keys\//, '');

/**
 * Keys in Azure Key Vault. A reference is `NAME/VERSION`, so rotating the key in Azure changes nothing here. It names no
 * host: our token goes only to the vault in the settings.
 */
export function azureKeyVaultKeyStore({ api, vault, protection, claims, warn }: AzureKeyVaultOptions): KeyStore {
  const send = <T>({ query, ...request }: CloudRequest<T>): Promise<T> =>
    api.send({
      ...request,
      query: { ...query, 'api-version': API_VERSION },
      // Key Vault refuses a write to a key while another is under way.
      retries: (error) => error.status === 409 && !hasCode(error, ...SOFT_DELETED),
    });

  function parse(reference: string): { name: string; path: string } {
    const local = URL.canParse(reference) && new URL(reference).origin === vault ? referenceOf(reference) : reference;
    const [, name] = /^([a-z0-9-]{1,127})(?:\/[0-9a-f]{32})?$/i.exec(local) ?? [];
    if (name) return { name, path: `/keys/${local}` };
    throw new Error(`${JSON.stringify(reference)} is not a key in ${vault}; give NAME, NAME/VERSION or its URL there`);
  }

  async function read(reference: string) {
    const disabled = (cause?: unknown) => new Error(`key ${reference} in ${vault} is disabled; enable it`, { cause });
    try {
      const found = await send({ method: 'GET', path: parse(reference).path, permission: MAY.read, reply: keyReply });
      if (found.attributes.enabled) return found.key;
    } catch (error) {
      if (hasCode(error, 'KeyNotFound')) return undefined;
      throw hasCode(error, 'KeyDisabled') ? disabled(error) : error;
    }
    throw disabled();
  }

  async function usable(reference: string) {
    const key = await read(reference);
    if (!key) throw new Error(`${vault} has no key ${reference}; if it was deleted, use \`az keyvault key recover\``);
    if (!key.key_ops.includes('sign')) throw new Error(`key ${reference} may not sign; allow that operation on it`);
    if (/^(RSA|EC)(-HSM)?$/.test(key.kty) && ['P-256', 'P-384', undefined].includes(key.crv)) return key;
    throw new Error(`key ${reference} is ${key.crv ?? key.kty}; use P-256, P-384 or RSA`);
  }

  /** Only the query of the next page's link is used. A page may be empty and still have a next. */
  async function itemsAt(path: string, query = {}): Promise<z.output<typeof keyItem>[]> {
    const { value, nextLink } = await send({ method: 'GET', path, query, permission: MAY.read, reply: listReply });
    if (!nextLink) return value;
    return [...value, ...(await itemsAt(path, Object.fromEntries(new URL(nextLink).searchParams)))];
  }

  async function make(name: string, keyType: KeyType): Promise<string> {
    const [, bits] = /^RSA-(\d+)$/.exec(keyType) ?? [];
    const kty = (bits ? 'RSA' : 'EC') + (protection === 'hsm' ? '-HSM' : '');
    const size = bits ? { key_size: Number(bits) } : { crv: keyType };
    const body = { kty, ...size, key_ops: ['sign', 'verify'], tags: { [NAME_TAG]: name } };
    try {
      const path = `${parse(name).path}/create`;
      return referenceOf((await send({ method: 'POST', path, body, permission: MAY.create, reply: keyReply })).key.kid);
    } catch (cause) {
      if (!hasCode(cause, ...SOFT_DELETED)) throw cause;
      throw new Error(`a deleted key in ${vault} still has the name ${name}; recover it, or purge it`, { cause });
    }
  }

  const signDigest = (path: string, alg: string, digest: Buffer) =>
    send({
      method: 'POST',
      path: `${path}/sign`,
      body: { alg, value: digest.toString('base64url') },
      permission: MAY.sign,
      reply: signReply,
    });

  const remove = (name: string) =>
    send({ method: 'DELETE', path: `/keys/${name}`, permission: MAY.delete, reply: z.unknown() }).catch(
      tolerate('KeyNotFound', ...SOFT_DELETED),
    );

  return {
    type: 'azure-key-vault',
    // To create a name again adds a version, and one version cannot be deleted. Those that lose a race stay, unused.
    create: (name, keyType) =>
      createOnce(
        name,
        {
          find: async () => [await read(name)].flatMap((key) => (key ? referenceOf(key.kid) : [])),
          make: () => make(name, keyType),
          exists: async (reference) => (await read(reference)) !== undefined,
          destroy: async () => {},
        },
        claims,
        warn,
      ),
    async list() {
      // A role that only uses a key of its owner's making need not be allowed to list.
      const items =
        (await itemsAt('/keys').catch(tolerate('ForbiddenByRbac', 'ForbiddenByPolicy', 'AccessDenied'))) ?? [];
      return items.map(({ kid }) => referenceOf(kid));
    },
    pin: async (reference) => referenceOf((await usable(reference)).kid),
    async open(reference) {
      const { kid, kty, crv, x, y, n, e } = await usable(reference);
      const isRsa = kty.startsWith('RSA');
      const publicKey = createPublicKey({
        key: isRsa ? { kty: 'RSA', n, e } : { kty: 'EC', crv, x, y },
        format: 'jwk',
      });
      const { hash } = signatureScheme(publicKey);
      const alg = isRsa ? 'RS256' : describeKey(publicKey).replace('P-', 'ES');
      const { path } = parse(referenceOf(kid));
      return {
        publicKey,
        async sign(data) {
          const { value } = await signDigest(path, alg, createHash(hash).update(data).digest());
          const signature = Buffer.from(value, 'base64url');
          // Key Vault gives ECDSA signatures as JWS has them: r and s side by side.
          return isRsa ? signature : ecdsaToDer(signature);
        },
      };
    },
    async destroy(reference) {
      const { name } = parse(reference);
      const versions = (await itemsAt(`/keys/${name}/versions`).catch(tolerate('KeyNotFound'))) ?? [];
      const doomed = versions.find(({ kid }) => referenceOf(kid) === reference);
      if (!doomed) return;
      const lostRace = ({ tags, attributes }: typeof doomed): boolean =>
        tags?.[NAME_TAG] === name && Math.abs(attributes.created - doomed.attributes.created) < RACE;
      // Key Vault deletes a key with all its versions, and another of them may be the root that took over.
      if (versions.every((version) => version === doomed || lostRace(version))) await remove(name);
      else warn(`key ${name} has other versions, so ${reference} is not deleted; disable that version in Azure`);
    },
    // Key Vault cannot be asked what we may do, so this acts on a key that is not there. Creating has no such trial.
    async check({ create, destroy } = { create: true, destroy: false }) {
      if (!create) return;
      const name = `castellan-check-${randomUUID()}`;
      await read(name);
      await signDigest(`/keys/${name}/${'0'.repeat(32)}`, 'ES256', Buffer.alloc(32)).catch(tolerate('KeyNotFound'));
      if (destroy) await remove(name);
    },
  };
}
