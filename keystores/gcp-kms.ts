import { createHash, createPublicKey, type KeyObject } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { type KeyType, signatureScheme } from '../src/pki/signer.js';
import { type CloudApi, hasCode, tolerate } from './cloud-api.js';
import { crc32c } from './crc32c.js';
import type { KeyStore } from './keystore.js';

export interface GcpKmsOptions {
  readonly api: CloudApi;
  /** `projects/…/locations/…/keyRings/…` */
  readonly keyRing: string;
  readonly protection: 'software' | 'hsm';
  readonly clock: () => number;
}

const ALGORITHMS: Record<KeyType, string> = {
  'P-256': 'EC_SIGN_P256_SHA256',
  'P-384': 'EC_SIGN_P384_SHA384',
  'RSA-2048': 'RSA_SIGN_PKCS1_2048_SHA256',
  'RSA-3072': 'RSA_SIGN_PKCS1_3072_SHA256',
  'RSA-4096': 'RSA_SIGN_PKCS1_4096_SHA256',
};

const MAY = {
  create: 'cloudkms.cryptoKeys.create',
  list: 'cloudkms.cryptoKeys.list',
  get: 'cloudkms.cryptoKeyVersions.get',
  viewPublicKey: 'cloudkms.cryptoKeyVersions.viewPublicKey',
  sign: 'cloudkms.cryptoKeyVersions.useToSign',
  destroy: 'cloudkms.cryptoKeyVersions.destroy',
};

const LONGEST_GENERATION = 5 * 60_000;
const PAUSE = 250;
/** Google asks for a limited number of retries after a checksum has not matched. */
const CHECKSUM_ATTEMPTS = 3;
const GONE = ['DESTROYED', 'DESTROY_SCHEDULED'];
const REMEDIES: Record<string, string> = {
  DISABLED: 'enable it',
  DESTROY_SCHEDULED: 'restore it, and enable it',
  PENDING_GENERATION: 'try again later',
};

const REFERENCE =
  /^(?:(projects\/[\w.:-]+\/locations\/[\w-]+\/keyRings\/[\w-]+)\/cryptoKeys\/)?([\w-]{1,63})(?:\/cryptoKeyVersions\/([1-9]\d{0,9}))?$/;

/** An int64, which JSON carries as a string. */
const checksum = z.coerce.number().optional();
const publicKeyReply = z.object({ name: z.string(), algorithm: z.string(), pem: z.string(), pemCrc32c: checksum });
const signReply = z.object({
  name: z.string(),
  signature: z.string(),
  signatureCrc32c: checksum,
  verifiedDigestCrc32c: z.boolean().default(false),
});
const versionReply = z.object({ state: z.string() });
const listReply = z.object({
  cryptoKeys: z.array(z.object({ name: z.string() })).default([]),
  nextPageToken: z.string().optional(),
});
const permissionsReply = z.object({ permissions: z.array(z.string()).default([]) });

/** A project goes by an ID and by a number, so that part is not compared. */
const sameVersion = (a: string, b: string): boolean => a.split('/').slice(2).join() === b.split('/').slice(2).join();

/** Repeats a request until its reply is intact. `request` gives undefined for one that is not. */
async function intact<T>(what: string, request: () => Promise<T | undefined>): Promise<T> {
  for (let made = 0; made < CHECKSUM_ATTEMPTS; made++) {
    const result = await request();
    if (result) return result;
  }
  throw new Error(`${what} failed its integrity check ${CHECKSUM_ATTEMPTS} times; check the path to Cloud KMS`);
}

/** Keys in Google Cloud KMS. A reference is a key version's resource name, so a new version changes nothing here. */
export function gcpKmsKeyStore({ api, keyRing, protection, clock }: GcpKmsOptions): KeyStore {
  let closed = false;

  function versionOf(reference: string): string {
    const [, ring = keyRing, name, version = '1'] = REFERENCE.exec(reference) ?? [];
    if (name) return `${ring}/cryptoKeys/${name}/cryptoKeyVersions/${version}`;
    throw new Error(
      `${JSON.stringify(reference)} is not a Cloud KMS key; give NAME, NAME/cryptoKeyVersions/N or a resource name`,
    );
  }

  async function stateOf(version: string): Promise<string> {
    const request = api.send({ method: 'GET', path: `/v1/${version}`, permission: MAY.get, reply: versionReply });
    return (await request.catch(tolerate('NOT_FOUND')))?.state ?? 'DESTROYED';
  }

  async function fetchPublicKey(version: string): Promise<KeyObject | undefined> {
    const path = `/v1/${version}/publicKey`;
    const reply = await api.send({ method: 'GET', path, permission: MAY.viewPublicKey, reply: publicKeyReply });
    if (!sameVersion(reply.name, version) || reply.pemCrc32c !== crc32c(Buffer.from(reply.pem))) return undefined;
    // A key signs with one padding and one digest only, which its public half does not show.
    if (Object.values(ALGORITHMS).includes(reply.algorithm)) return createPublicKey(reply.pem);
    throw new Error(`Cloud KMS key ${version} is ${reply.algorithm}; use ${Object.values(ALGORITHMS).join(', ')}`);
  }

  /** Waits for a key that is still being generated, whichever replica asked for it. */
  async function publicKeyOf(version: string): Promise<KeyObject> {
    const deadline = clock() + LONGEST_GENERATION;
    for (let state = ''; ; await sleep(PAUSE)) {
      try {
        return await intact(`the public key of ${version}`, () => fetchPublicKey(version));
      } catch (cause) {
        if (hasCode(cause, 'NOT_FOUND')) throw new Error(`Cloud KMS has no key ${version}; check keyRing`, { cause });
        // If it was enabled already at the last try, its state is not the cause.
        if (!hasCode(cause, 'FAILED_PRECONDITION') || state === 'ENABLED') throw cause;
        state = await stateOf(version).catch(() => Promise.reject(cause));
        if (state === 'ENABLED' || (state === 'PENDING_GENERATION' && clock() < deadline && !closed)) continue;
        throw new Error(`Cloud KMS key ${version} is ${state}; ${REMEDIES[state] ?? 'use another key'}`);
      }
    }
  }

  async function signDigest(version: string, hash: string, digest: Buffer): Promise<Buffer | undefined> {
    const body = { digest: { [hash]: digest.toString('base64') }, digestCrc32c: String(crc32c(digest)) };
    const reply = await api.send({
      method: 'POST',
      path: `/v1/${version}:asymmetricSign`,
      body,
      permission: MAY.sign,
      reply: signReply,
      // That is the answer to a digest that does not match its checksum.
      retries: (error) => hasCode(error, 'INVALID_ARGUMENT'),
    });
    const signature = Buffer.from(reply.signature, 'base64');
    const matches = reply.verifiedDigestCrc32c && reply.signatureCrc32c === crc32c(signature);
    return matches && sameVersion(reply.name, version) ? signature : undefined;
  }

  async function namesInRing(pageToken = ''): Promise<string[]> {
    const [path, query] = [`/v1/${keyRing}/cryptoKeys`, { pageToken }];
    const page = await api.send({ method: 'GET', path, query, permission: MAY.list, reply: listReply });
    const names = page.cryptoKeys.map(({ name }) => name.slice(name.lastIndexOf('/') + 1));
    return page.nextPageToken ? [...names, ...(await namesInRing(page.nextPageToken))] : names;
  }

  return {
    type: 'gcp-kms',
    async create(name, keyType) {
      const version = versionOf(name);
      const versionTemplate = { algorithm: ALGORITHMS[keyType], protectionLevel: protection.toUpperCase() };
      // A key ring takes each name once, so of replicas that race, one makes the key and all use it.
      await api
        .send({
          method: 'POST',
          path: `/v1/${keyRing}/cryptoKeys`,
          query: { cryptoKeyId: name },
          body: { purpose: 'ASYMMETRIC_SIGN', versionTemplate },
          permission: MAY.create,
          reply: z.unknown(),
        })
        .catch(tolerate('ALREADY_EXISTS'));
      await publicKeyOf(version);
      return version;
    },
    async list() {
      // A role that only uses a key of its owner's making need not be allowed to list.
      const names = (await namesInRing().catch(tolerate('PERMISSION_DENIED'))) ?? [];
      // A key stays in its ring when its material has been destroyed.
      const live: string[] = [];
      for (const name of names.filter((found) => found.startsWith('castellan-'))) {
        const state = await stateOf(versionOf(name)).catch(tolerate('PERMISSION_DENIED'));
        if (!GONE.includes(state ?? '')) live.push(name);
      }
      return live;
    },
    async pin(reference) {
      await publicKeyOf(versionOf(reference));
      return versionOf(reference);
    },
    async open(reference) {
      const version = versionOf(reference);
      const publicKey = await publicKeyOf(version);
      const { hash } = signatureScheme(publicKey);
      return {
        publicKey,
        // Cloud KMS gives ECDSA signatures in DER already.
        sign(data) {
          const digest = createHash(hash).update(data).digest();
          return intact(`a signature by ${version}`, () => signDigest(version, hash, digest));
        },
      };
    },
    async destroy(reference) {
      const version = versionOf(reference);
      const path = `/v1/${version}:destroy`;
      try {
        await api.send({ method: 'POST', path, body: {}, permission: MAY.destroy, reply: z.unknown() });
      } catch (error) {
        // Another replica may have got there first.
        if (!GONE.includes(await stateOf(version).catch(() => ''))) throw error;
      }
    },
    async check({ create, destroy } = { create: true, destroy: false }) {
      if (!create) return;
      const needed = [MAY.create, MAY.get, MAY.viewPublicKey, MAY.sign, ...(destroy ? [MAY.destroy] : [])];
      const { permissions } = await api.send({
        method: 'POST',
        path: `/v1/${keyRing}:testIamPermissions`,
        body: { permissions: needed },
        permission: 'the Cloud KMS API',
        reply: permissionsReply,
      });
      const missing = needed.filter((permission) => !permissions.includes(permission));
      if (missing.length === 0) return;
      const remedy = permissions.length > 0 ? 'add that to the role' : 'check that it exists, and grant the role on it';
      throw new Error(`Cloud KMS does not allow ${missing.join(', ')} on ${keyRing}; ${remedy}`);
    },
    async close() {
      closed = true;
    },
  };
}
