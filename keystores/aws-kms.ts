import { createHash, createPublicKey } from 'node:crypto';
import type { KeyMetadata, KeySpec, SigningAlgorithmSpec } from '@aws-sdk/client-kms';
import { type KeyType, signatureScheme } from '../src/pki/signer.js';
import { connectKms, isKmsError, type KmsOptions } from './aws-kms-client.js';
import { newKeys } from './aws-kms-new-keys.js';
import { type Claims, createOnce } from './create-once.js';
import type { KeyStore, Warn } from './keystore.js';

export interface AwsKmsOptions extends KmsOptions {
  readonly claims: Claims;
  readonly warn: Warn;
}

const KEY_SPECS: Record<KeyType, KeySpec> = {
  'P-256': 'ECC_NIST_P256',
  'P-384': 'ECC_NIST_P384',
  'RSA-2048': 'RSA_2048',
  'RSA-3072': 'RSA_3072',
  'RSA-4096': 'RSA_4096',
};

/** KMS takes no longer message. Anything longer is hashed here. */
const MAX_RAW_MESSAGE = 4096;
/** For IAM conditions. Keys are found by their description, which needs no further permission to read. */
const NAME_TAG = 'castellan-key';
const DESCRIBED_AT_ONCE = 8;
/** The longest that AWS offers. Until it is over, the deletion can be cancelled. */
const DELETION_WAIT_DAYS = 30;

const DESCRIPTION = 'Castellan CA key ';
const isPendingDeletion = ({ KeyState }: KeyMetadata): boolean => /^Pending(Replica)?Deletion$/.test(KeyState ?? '');

/** Keys in AWS KMS. A reference is a key's ARN; an ID, an alias or an alias's ARN opens one too. */
export function awsKmsKeyStore({ claims, warn, ...options }: AwsKmsOptions): KeyStore {
  const kms = connectKms(options);
  const { onceVisible, onceAuthorised, close: stopWaiting } = newKeys(claims, warn);

  const describeKey = (KeyId: string) =>
    kms.send('DescribeKey', KeyId, (api, http) => api.describeKey({ KeyId }, http));

  async function describe(KeyId: string, request = describeKey): Promise<KeyMetadata | undefined> {
    try {
      return (await request(KeyId)).KeyMetadata;
    } catch (error) {
      if (isKmsError(error, 'NotFoundException')) return undefined;
      throw error;
    }
  }

  const getPublicKey = (KeyId: string) =>
    onceAuthorised(KeyId, () => kms.send('GetPublicKey', KeyId, (api, http) => api.getPublicKey({ KeyId }, http)));

  const listKeys = (Marker?: string) =>
    kms.send('ListKeys', '*', (api, http) => api.listKeys({ Marker, Limit: 1000 }, http));

  /** KMS has no search, so this reads every key in the region that we may read. It runs only when a key is made. */
  async function namedKeys(): Promise<{ name: string; arn: string }[]> {
    async function ifNamed(arn: string): Promise<{ name: string; arn: string }[]> {
      const key = await describe(arn).catch((error: unknown) => {
        if (!isKmsError(error, 'AccessDeniedException')) throw error;
      });
      const name = key?.Description?.startsWith(DESCRIPTION) && key.Description.slice(DESCRIPTION.length);
      return name && key?.Origin === 'AWS_KMS' && key.KeyState === 'Enabled' ? [{ name, arn }] : [];
    }
    const found: { name: string; arn: string }[] = [];
    let marker: string | undefined;
    do {
      const { Keys = [], NextMarker } = await listKeys(marker);
      const arns = Keys.flatMap(({ KeyArn }) => KeyArn ?? []);
      while (arns.length > 0) found.push(...(await Promise.all(arns.splice(0, DESCRIBED_AT_ONCE).map(ifNamed))).flat());
      marker = NextMarker;
    } while (marker);
    return found;
  }

  async function make(name: string, keyType: KeyType): Promise<string> {
    const { KeyMetadata: key } = await kms.sendOnce('CreateKey', '*', (api, http) =>
      api.createKey(
        {
          KeySpec: KEY_SPECS[keyType],
          KeyUsage: 'SIGN_VERIFY',
          Description: DESCRIPTION + name,
          Tags: [{ TagKey: NAME_TAG, TagValue: name }],
        },
        http,
      ),
    );
    if (!key?.Arn) throw new Error('AWS KMS made a key and did not say which');
    return key.Arn;
  }

  /** The alias is for people. Nothing here depends on it. */
  async function addAlias(AliasName: string, TargetKeyId: string): Promise<void> {
    try {
      await onceVisible(TargetKeyId, () =>
        kms.send('CreateAlias', AliasName, (api, http) => api.createAlias({ AliasName, TargetKeyId }, http)),
      );
    } catch (error) {
      if (!isKmsError(error, 'AlreadyExistsException')) warn(`key ${TargetKeyId} has no alias`, error);
    }
  }

  async function usableArn(reference: string): Promise<string> {
    const key = await describe(reference, (KeyId) => onceAuthorised(KeyId, () => describeKey(KeyId)));
    if (!key?.Arn) {
      throw new Error(`AWS KMS has no key ${reference}; check the region and account, and that an alias begins alias/`);
    }
    if (key.KeyUsage !== 'SIGN_VERIFY') throw new Error(`KMS key ${key.Arn} is for ${key.KeyUsage}, not SIGN_VERIFY`);
    if (key.KeyState === 'Enabled') return key.Arn;
    const remedy = isPendingDeletion(key) ? 'cancel its deletion and enable it' : 'enable it';
    throw new Error(`KMS key ${key.Arn} is ${key.KeyState}; ${remedy}`);
  }

  async function exists(reference: string): Promise<boolean> {
    const key = await describe(reference);
    return key !== undefined && !isPendingDeletion(key);
  }

  async function destroy(reference: string): Promise<void> {
    const key = await describe(reference);
    if (!key || isPendingDeletion(key)) return;
    try {
      await kms.send('ScheduleKeyDeletion', reference, (api, http) =>
        api.scheduleKeyDeletion({ KeyId: key.KeyId, PendingWindowInDays: DELETION_WAIT_DAYS }, http),
      );
    } catch (error) {
      // Another replica may have got there first.
      if (await exists(reference)) throw error;
    }
  }

  return {
    type: 'aws-kms',
    async create(name, keyType) {
      const find = async () => (await namedKeys()).flatMap((key) => (key.name === name ? key.arn : []));
      const keys = { find, make: () => make(name, keyType), exists, destroy };
      const arn = await createOnce(name, keys, claims, warn);
      // The alias is granted by the same tag, and is not worth a wait of its own.
      await getPublicKey(arn);
      await addAlias(`alias/${name}`, arn);
      return arn;
    },
    async list() {
      // A role that only uses a key of its owner's making need not be allowed to list.
      const keys = await namedKeys().catch((error: unknown) => {
        if (!isKmsError(error, 'AccessDeniedException')) throw error;
      });
      return keys?.map(({ name }) => name) ?? [];
    },
    pin: usableArn,
    async open(reference) {
      const KeyId = await usableArn(reference);
      const { PublicKey = [] } = await getPublicKey(KeyId);
      const publicKey = createPublicKey({ key: Buffer.from(PublicKey), format: 'der', type: 'spki' });
      const { hash } = signatureScheme(publicKey);
      const ecdsa = hash === 'sha256' ? 'ECDSA_SHA_256' : 'ECDSA_SHA_384';
      const SigningAlgorithm: SigningAlgorithmSpec =
        publicKey.asymmetricKeyType === 'rsa' ? 'RSASSA_PKCS1_V1_5_SHA_256' : ecdsa;
      return {
        publicKey,
        async sign(data) {
          const message =
            data.length <= MAX_RAW_MESSAGE
              ? ({ MessageType: 'RAW', Message: data } as const)
              : ({ MessageType: 'DIGEST', Message: createHash(hash).update(data).digest() } as const);
          const { Signature = [] } = await onceAuthorised(KeyId, () =>
            kms.send('Sign', KeyId, (api, http) => api.sign({ KeyId, SigningAlgorithm, ...message }, http)),
          );
          return Buffer.from(Signature);
        },
      };
    },
    destroy,
    // CreateKey and ScheduleKeyDeletion have no dry run.
    async check({ create } = { create: true, destroy: false }) {
      if (create) await listKeys();
    },
    async close() {
      stopWaiting();
      kms.close();
    },
  };
}
