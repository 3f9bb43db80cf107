import { createPublicKey, type KeyObject, randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { json, text } from 'node:stream/consumers';
import { generateKey, type KeyType } from '../../src/pki/signer.js';
import { scratch } from './directory.js';
import { signDigest } from './kms.js';
import { type Answer, startStandIn } from './stand-in.js';

// A stand-in for Azure Key Vault with soft delete, Entra's token endpoint and the metadata service, after their API
// references.

const RESOURCE = 'https://vault.azure.net';
const ALGORITHMS = { ES256: ['P-256', 'sha256'], ES384: ['P-384', 'sha384'], RS256: [undefined, 'sha256'] };
const PAGE = 3;

function refuse(status: number, code: string, inner?: string): never {
  throw { status, body: { error: { code, message: inner ?? code, ...(inner && { innererror: { code: inner } }) } } };
}

/** r and s of a short DER signature, each padded to `width`. */
function sideBySide(der: Buffer, width: number) {
  const [r, s] = [der.subarray(4, 4 + der[3]), der.subarray(6 + der[3])];
  return Buffer.concat([r, s].map((part) => Buffer.concat([Buffer.alloc(width), part]).subarray(-width)));
}

interface Version {
  id: string;
  kty: string;
  crv?: string;
  key_ops: string[];
  tags?: object;
  attributes: { enabled: boolean; created: number };
  privateKey: KeyObject;
}

export async function startKeyVault() {
  const vault = {
    /** By name, the newest last. */
    keys: new Map<string, Version[]>(),
    deleted: new Set<string>(),
    tokens: new Set<string>(),
    /** The role's data actions. Without it, all. */
    actions: undefined as string[] | undefined,
    subjectToken: 'projected-token',
  };
  const writing = new Set<string>();
  const need = (action: string) =>
    (vault.actions?.includes(`Microsoft.KeyVault/vaults/keys/${action}`) ?? true) ||
    refuse(403, 'Forbidden', 'ForbiddenByRbac');

  function bundle(name: string, { id, kty, key_ops, tags, attributes, privateKey }: Version) {
    const jwk = createPublicKey(privateKey).export({ format: 'jwk' });
    return { key: { ...jwk, kid: `${server.origin}/keys/${name}/${id}`, kty, key_ops }, attributes, tags };
  }

  async function add(
    name: string,
    { kty = 'EC', crv = undefined, key_size = 0, key_ops = ['sign'], tags = undefined },
  ) {
    if (vault.deleted.has(name)) refuse(409, 'Conflict', 'ObjectIsDeletedButRecoverable');
    if (writing.has(name)) refuse(409, 'Conflict');
    writing.add(name);
    const type = (kty.startsWith('RSA') ? `RSA-${key_size}` : (crv ?? 'P-256')) as KeyType;
    const privateKey = await generateKey(type).finally(() => writing.delete(name));
    const attributes = { enabled: true, created: Math.floor(Date.now() / 1000) };
    const version = { id: randomUUID().replaceAll('-', ''), kty, crv, key_ops, tags, attributes, privateKey };
    vault.keys.set(name, [...(vault.keys.get(name) ?? []), version]);
    return version;
  }

  function page(url: URL, items: object[]) {
    const from = Number(url.searchParams.get('$skiptoken'));
    const nextLink = `${server.origin}${url.pathname}?api-version=7.4&$skiptoken=${from + PAGE}`;
    return { value: items.slice(from, from + PAGE), nextLink: from + PAGE < items.length ? nextLink : null };
  }

  async function onApi(url: URL, method: string, body): Promise<object> {
    if (url.searchParams.get('api-version') !== '7.4') refuse(400, 'BadParameter');
    const [, , name, id, action] = url.pathname.split('/');
    need(method === 'GET' ? 'read' : method === 'DELETE' ? 'delete' : `${action ?? id}/action`);
    const item = (path: string, { attributes, tags }: Version) => ({ kid: server.origin + path, attributes, tags });
    if (!name)
      return page(
        url,
        [...vault.keys].map(([key, versions]) => item(`/keys/${key}`, versions.at(-1))),
      );
    if (id === 'create') return bundle(name, await add(name, body));
    const versions = vault.keys.get(name) ?? [];
    if (id === 'versions')
      return page(
        url,
        versions.map((version) => item(`/keys/${name}/${version.id}`, version)),
      );

    const version = versions.findLast((found) => !id || found.id === id) ?? refuse(404, 'KeyNotFound');
    if (method === 'DELETE') {
      vault.keys.delete(name);
      vault.deleted.add(name);
      return bundle(name, version);
    }
    if (!version.attributes.enabled) refuse(403, 'Forbidden', 'KeyDisabled');
    if (method === 'GET') return bundle(name, version);
    const [crv, hash] = ALGORITHMS[body.alg];
    if (crv !== bundle(name, version).key.crv || /[^\w-]/.test(body.value)) refuse(400, 'BadParameter');
    const digest = Buffer.from(body.value, 'base64url');
    const signature = signDigest(version.privateKey, hash, digest);
    return { value: (crv ? sideBySide(signature, digest.length) : signature).toString('base64url') };
  }

  function grant(form: URLSearchParams, expected: object, expires_in: number | string): Answer {
    const [wrong] = Object.entries(expected).find(([name, value]) => form.get(name) !== value) ?? [];
    if (wrong) return { status: 400, body: { error: 'invalid_request', error_description: `AADSTS: bad ${wrong}` } };
    const token = randomUUID();
    vault.tokens.add(token);
    return { body: { access_token: token, expires_in, token_type: 'Bearer' } };
  }

  async function answer(url: URL, request): Promise<Answer> {
    if (url.pathname === '/metadata/identity/oauth2/token' && request.headers.metadata === 'true')
      return grant(url.searchParams, { 'api-version': '2018-02-01', resource: RESOURCE, client_id: 'client' }, '3599');
    if (url.pathname === '/tenant/oauth2/v2.0/token') {
      const expected = {
        grant_type: 'client_credentials',
        client_id: 'client',
        scope: `${RESOURCE}/.default`,
        client_assertion_type: 'urn:ietf:params:oauth:client-assertion-type:jwt-bearer',
        client_assertion: vault.subjectToken,
      };
      return grant(new URLSearchParams(await text(request)), expected, 3599);
    }
    if (!vault.tokens.has(request.headers.authorization?.slice('Bearer '.length))) refuse(401, 'Unauthorized');
    return { body: await onApi(url, request.method, request.method === 'POST' ? await json(request) : undefined) };
  }

  const server = await startStandIn((url, request) => answer(url, request).catch((refusal) => refusal));
  const tokenFile = join(scratch({ token: vault.subjectToken }), 'token');
  const auth = {
    type: 'workload-identity',
    clientId: 'client',
    tenantId: 'tenant',
    tokenFile,
    endpoint: server.origin,
  };
  return Object.assign(vault, { server, add, settings: { type: 'azure-key-vault', vault: server.origin, auth } });
}
