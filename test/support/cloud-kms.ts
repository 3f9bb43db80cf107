import { createPublicKey, type KeyObject, randomUUID } from 'node:crypto';
import { json, text } from 'node:stream/consumers';
import { generateKey, type KeyType } from '../../src/pki/signer.js';
import { signDigest } from './kms.js';
import { type Answer, startStandIn } from './stand-in.js';

// A stand-in for Google Cloud KMS, its token service and the metadata server, after their API references.

export const KEY_RING = 'projects/example/locations/europe-west1/keyRings/mesh';
export const AUDIENCE = '//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/pool/providers/k8s';

const ALGORITHMS: Record<string, [KeyType, string]> = {
  EC_SIGN_P256_SHA256: ['P-256', 'sha256'],
  EC_SIGN_P384_SHA384: ['P-384', 'sha384'],
  RSA_SIGN_PKCS1_2048_SHA256: ['RSA-2048', 'sha256'],
  RSA_SIGN_PSS_2048_SHA256: ['RSA-2048', 'sha256'],
};
const STATUSES = { NOT_FOUND: 404, ALREADY_EXISTS: 409, PERMISSION_DENIED: 403, UNAUTHENTICATED: 401 };
const PAGE = 3;

/** By long division, which is not how the product does it. */
function checksum(data: Buffer | string) {
  const reflect = (bits: string) => [...bits].reverse().join('');
  const bits = [...Buffer.from(data)].map((byte) => reflect(byte.toString(2).padStart(8, '0'))).join('');
  let rest = (BigInt(`0b${bits}`) << 32n) ^ (0xffffffffn << BigInt(bits.length));
  for (let at = BigInt(bits.length) - 1n; at >= 0n; at--) if (rest >> (at + 32n)) rest ^= 0x11edc6f41n << at;
  return String(BigInt(`0b${reflect((rest ^ 0xffffffffn).toString(2).padStart(32, '0'))}`));
}

function refuse(status: string, message = status): never {
  const code = STATUSES[status] ?? 400;
  throw { status: code, body: { error: { code, message, status } } };
}

interface Version {
  algorithm: string;
  protectionLevel?: string;
  state: string;
  /** How many more requests find it still being generated. */
  pending: number;
  privateKey: KeyObject;
}

export async function startCloudKms() {
  const kms = {
    versions: new Map<string, Version>(),
    tokens: new Set<string>(),
    /** What the role allows. Without it, everything. */
    permissions: undefined as string[] | undefined,
    subjectToken: 'projected-token',
    generationTakes: 2,
    /** Each changes one reply to a request whose path ends so. */
    faults: [] as [string, (answer: Answer) => Answer][],
  };
  const allows = (permission: string) => kms.permissions?.includes(permission) ?? true;
  const need = (permission: string) => allows(`cloudkms.${permission}`) || refuse('PERMISSION_DENIED');

  async function add(name: string, template: { algorithm: string }, number = 1) {
    const privateKey = await generateKey((ALGORITHMS[template.algorithm] ?? refuse('INVALID_ARGUMENT'))[0]);
    const id = `${KEY_RING}/cryptoKeys/${name}/cryptoKeyVersions/${number}`;
    if (kms.versions.has(id)) refuse('ALREADY_EXISTS');
    kms.versions.set(id, { ...template, state: 'ENABLED', pending: kms.generationTakes, privateKey });
    return id;
  }

  function grant(): Answer {
    const token = `ya29.${randomUUID()}`;
    kms.tokens.add(token);
    return { body: { access_token: token, expires_in: 3599, token_type: 'Bearer' } };
  }

  function exchange(form: URLSearchParams): Answer {
    const expected = {
      grant_type: 'urn:ietf:params:oauth:grant-type:token-exchange',
      requested_token_type: 'urn:ietf:params:oauth:token-type:access_token',
      subject_token_type: 'urn:ietf:params:oauth:token-type:jwt',
      scope: 'https://www.googleapis.com/auth/cloud-platform',
      audience: AUDIENCE,
      subject_token: kms.subjectToken,
    };
    const [wrong] = Object.entries(expected).find(([name, value]) => form.get(name) !== value) ?? [];
    return wrong ? { status: 400, body: { error: 'invalid_grant', error_description: `bad ${wrong}` } } : grant();
  }

  function onVersion(name: string, action: string, body): object {
    const permissions = { GET: 'get', 'GET/publicKey': 'viewPublicKey', 'POST:asymmetricSign': 'useToSign' };
    need(`cryptoKeyVersions.${{ ...permissions, 'POST:destroy': 'destroy' }[action] ?? refuse('NOT_FOUND')}`);
    const version = kms.versions.get(name) ?? refuse('NOT_FOUND', `${name} not found.`);
    const { algorithm, privateKey } = version;
    const state = version.pending-- > 0 ? 'PENDING_GENERATION' : version.state;
    if (action === 'GET') return { name, state, algorithm };
    if (action === 'POST:destroy' && ['ENABLED', 'DISABLED'].includes(state))
      return { name, state: Object.assign(version, { state: 'DESTROY_SCHEDULED' }).state };
    if (state !== 'ENABLED') refuse('FAILED_PRECONDITION', `${name} is not enabled, current state is: ${state}.`);
    if (action === 'GET/publicKey') {
      const pem = createPublicKey(privateKey).export({ type: 'spki', format: 'pem' });
      return { name, algorithm, pem, pemCrc32c: checksum(pem) };
    }
    const [, hash] = ALGORITHMS[algorithm];
    const digest = Buffer.from(body.digest[hash] ?? refuse('INVALID_ARGUMENT'), 'base64');
    if (body.digestCrc32c && body.digestCrc32c !== checksum(digest)) refuse('INVALID_ARGUMENT');
    const signature = signDigest(privateKey, hash, digest);
    const verified = body.digestCrc32c && { verifiedDigestCrc32c: true };
    return { name, signature: signature.toString('base64'), signatureCrc32c: checksum(signature), ...verified };
  }

  async function onApi({ pathname, searchParams }: URL, method: string, body): Promise<object> {
    const path = pathname.slice('/v1/'.length);
    if (path.endsWith(':testIamPermissions'))
      return path.startsWith(`${KEY_RING}:`) ? { permissions: body.permissions.filter(allows) } : {};
    const [, version, action] = /^(.+\/cryptoKeyVersions\/\d+)(.*)$/.exec(path) ?? [];
    if (version) return onVersion(version, method + action, body);
    if (path !== `${KEY_RING}/cryptoKeys`) refuse('NOT_FOUND', 'KeyRing not found.');
    need(method === 'POST' ? 'cryptoKeys.create' : 'cryptoKeys.list');
    if (method === 'POST') {
      if (body.purpose !== 'ASYMMETRIC_SIGN') refuse('INVALID_ARGUMENT');
      return {
        name: (await add(searchParams.get('cryptoKeyId'), body.versionTemplate)).split('/cryptoKeyVersions')[0],
      };
    }
    const names = [...new Set([...kms.versions.keys()].map((id) => id.split('/cryptoKeyVersions')[0]))];
    const from = Number(searchParams.get('pageToken'));
    const nextPageToken = from + PAGE < names.length ? String(from + PAGE) : undefined;
    // An empty list is left out.
    return names.length ? { cryptoKeys: names.slice(from, from + PAGE).map((name) => ({ name })), nextPageToken } : {};
  }

  async function answer(url: URL, request): Promise<Answer> {
    if (url.pathname === '/computeMetadata/v1/instance/service-accounts/default/token')
      return request.headers['metadata-flavor'] === 'Google' ? grant() : { status: 403 };
    if (url.pathname === '/v1/token') return exchange(new URLSearchParams(await text(request)));
    if (!kms.tokens.has(request.headers.authorization?.slice('Bearer '.length))) refuse('UNAUTHENTICATED');
    return { body: await onApi(url, request.method, request.method === 'POST' ? await json(request) : undefined) };
  }

  const server = await startStandIn(async (url, request) => {
    const usual = await answer(url, request).catch((refusal) => refusal);
    const at = kms.faults.findIndex(([suffix]) => url.pathname.endsWith(suffix));
    return at < 0 ? usual : kms.faults.splice(at, 1)[0][1](usual);
  });
  const endpoint = server.origin;
  const settings = { type: 'gcp-kms', keyRing: KEY_RING, endpoint, auth: { type: 'metadata', endpoint } };
  return Object.assign(kms, { server, settings, add });
}
