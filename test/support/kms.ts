import { createHash, createPublicKey, type KeyObject, randomUUID, sign } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { generateKey, type KeyType, writePrivateKey } from '../../src/pki/signer.js';
import { scratch } from './directory.js';
import { openssl } from './openssl.js';

// A stand-in for AWS KMS, after its API reference. It covers what moto gets wrong: DIGEST, the limit on a message,
// key states, throttling and denials.

const REGION = 'eu-west-1';
const ARN = `arn:aws:kms:${REGION}:111122223333:key/`;
const SPECS: Record<string, [KeyType, string]> = {
  ECC_NIST_P256: ['P-256', 'ECDSA_SHA_256'],
  ECC_NIST_P384: ['P-384', 'ECDSA_SHA_384'],
  RSA_2048: ['RSA-2048', 'RSASSA_PKCS1_V1_5_SHA_256'],
  RSA_3072: ['RSA-3072', 'RSASSA_PKCS1_V1_5_SHA_256'],
  RSA_4096: ['RSA-4096', 'RSASSA_PKCS1_V1_5_SHA_256'],
};
const PAGE = 3;

type Input = Record<string, string>;

interface Key {
  metadata: Input;
  privateKey: KeyObject;
}

/** Node signs only what it has hashed itself. */
export function signDigest(key: KeyObject, hash: string, digest: Buffer) {
  const cwd = scratch({ key: writePrivateKey(key), digest });
  openssl(['pkeyutl', '-sign', '-inkey', 'key', '-in', 'digest', '-pkeyopt', `digest:${hash}`, '-out', 'out'], { cwd });
  return readFileSync(join(cwd, 'out'));
}

function refuse(type: string): never {
  throw new Error(type);
}

export type TestKms = Awaited<ReturnType<typeof startKms>>;

export async function startKms() {
  const keys: Key[] = [];
  const aliases = new Map<string, string>();
  const calls: string[] = [];
  const faults: { action: string; type: string; times: number }[] = [];

  function keyOf(id = '') {
    const wanted = aliases.get(id) ?? id;
    return keys.find(({ metadata }) => [metadata.Arn, metadata.KeyId].includes(wanted)) ?? refuse('NotFoundException');
  }
  function enabled(id?: string) {
    const key = keyOf(id);
    if (key.metadata.KeyState === 'Disabled') refuse('DisabledException');
    return key.metadata.KeyState === 'Enabled' ? key : refuse('KMSInvalidStateException');
  }

  const actions = {
    async CreateKey({ KeySpec = 'ECC_NIST_P256', KeyUsage = 'ENCRYPT_DECRYPT', Description = '' }: Input) {
      const KeyId = randomUUID();
      const state = { KeyState: 'Enabled', Origin: 'AWS_KMS' };
      const metadata = { KeyId, Arn: ARN + KeyId, KeySpec, KeyUsage, Description, ...state };
      keys.push({ metadata, privateKey: await generateKey(SPECS[KeySpec]?.[0] ?? refuse('ValidationException')) });
      return { KeyMetadata: metadata };
    },
    CreateAlias({ AliasName = '', TargetKeyId = '' }: Input) {
      if (!/^alias\/[\w/-]+$/.test(AliasName)) refuse('InvalidAliasNameException');
      if (aliases.has(AliasName)) refuse('AlreadyExistsException');
      aliases.set(AliasName, keyOf(TargetKeyId).metadata.Arn ?? '');
      return {};
    },
    DescribeKey: ({ KeyId }: Input) => ({ KeyMetadata: keyOf(KeyId).metadata }),
    ListKeys({ Marker = '0' }: Input) {
      const end = Number(Marker) + PAGE;
      const Keys = keys
        .slice(Number(Marker), end)
        .map(({ metadata }) => ({ KeyId: metadata.KeyId, KeyArn: metadata.Arn }));
      return end < keys.length ? { Keys, Truncated: true, NextMarker: String(end) } : { Keys, Truncated: false };
    },
    GetPublicKey: ({ KeyId }: Input) => ({
      PublicKey: createPublicKey(enabled(KeyId).privateKey).export({ type: 'spki', format: 'der' }).toString('base64'),
    }),
    Sign({ KeyId, Message = '', MessageType = 'RAW', SigningAlgorithm = '' }: Input) {
      const { privateKey, metadata } = enabled(KeyId);
      if (SPECS[metadata.KeySpec ?? '']?.[1] !== SigningAlgorithm) refuse('InvalidKeyUsageException');
      const [message, hash] = [Buffer.from(Message, 'base64'), `sha${SigningAlgorithm.slice(-3)}`];
      if (message.length < 1 || message.length > 4096) refuse('ValidationException');
      if (MessageType === 'RAW') return { Signature: sign(hash, message, privateKey).toString('base64') };
      if (message.length !== createHash(hash).digest().length) refuse('ValidationException');
      return { Signature: signDigest(privateKey, hash, message).toString('base64') };
    },
    ScheduleKeyDeletion({ KeyId }: Input) {
      const { metadata } = keyOf(KeyId);
      if (metadata.KeyState === 'PendingDeletion') refuse('KMSInvalidStateException');
      metadata.KeyState = 'PendingDeletion';
      return {};
    },
  };

  const server = createServer(async (request, response) => {
    const action = String(request.headers['x-amz-target']).replace('TrentService.', '');
    calls.push(action);
    response.setHeader('content-type', 'application/x-amz-json-1.1');
    const fault = faults.find((planned) => planned.action === action && planned.times-- > 0)?.type;
    try {
      const input = (await json(request)) as Input;
      if (fault === 'silence') return;
      if (fault && fault !== 'lost reply') refuse(fault);
      const output = await actions[action as keyof typeof actions](input);
      if (fault) response.destroy();
      else response.end(JSON.stringify(output));
    } catch (error) {
      const __type = (error as Error).message;
      response.statusCode = /Internal|DependencyTimeout|KeyUnavailable/.test(__type) ? 500 : 400;
      response.end(JSON.stringify({ __type, message: __type }));
    }
  }).unref();

  async function listen(port: number) {
    await once(server.listen(port, '127.0.0.1'), 'listening');
    return (server.address() as AddressInfo).port;
  }
  const port = await listen(0);

  return {
    settings: { type: 'aws-kms', region: REGION, endpoint: `http://127.0.0.1:${port}`, timeout: '60s' },
    keys,
    aliases,
    /** The action of each request so far. */
    calls,
    actions,
    /** The ARNs of the keys that are billed. */
    live: () =>
      keys.filter(({ metadata }) => metadata.KeyState !== 'PendingDeletion').map(({ metadata }) => metadata.Arn),
    /** Fails the next requests with an exception, with `silence`, or with a `lost reply` after doing what they ask. */
    fail: (action: string, type: string, times = Infinity) => void faults.push({ action, type, times }),
    heal: () => void faults.splice(0),
    stop() {
      server.close().closeAllConnections();
    },
    resume: () => listen(port),
  };
}
