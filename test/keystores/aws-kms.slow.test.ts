import { verify } from 'node:crypto';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { check } from '../../src/app/check.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { generateKey } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { HOUR, MINUTE } from '../../src/runtime/time.js';
import { skipPauses } from '../support/builtins.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock, openTestCore, testContext } from '../support/embedded.js';
import { keyStoreContract } from '../support/keystore-contract.js';
import { replicasOf } from '../support/keystores.js';
import { startKms } from '../support/kms.js';
import { startSts } from '../support/sts.js';

skipPauses();

const shared = await startKms();
keyStoreContract(
  'a stand-in for AWS KMS',
  replicasOf(() => shared.settings),
);

const DATA = Buffer.from('to be signed');
const failure = (work: Promise<unknown>) => work.then(() => 'it worked', explain);

async function setUp(settings = {}) {
  const [kms, clock, warnings] = [await startKms(), movableClock(), [] as unknown[]];
  const log = Object.assign(testContext().log, { warn: (message: unknown) => void warnings.push(message) });
  const replica = replicasOf(() => ({ ...kms.settings, ...settings }), { clock, log });
  const count = (action: string) => kms.calls.filter((call) => call === action).length;
  const existing = async (KeyUsage = 'SIGN_VERIFY') => (await kms.actions.CreateKey({ KeyUsage })).KeyMetadata;
  return { kms, clock, warnings, replica, count, existing, keystore: await replica() };
}

describe('making a key', () => {
  it('uses the key that was made before a crash, among many that are not ours', async () => {
    const { kms, keystore, replica, count, existing } = await setUp();
    for (let other = 0; other < 7; other++) await existing();
    kms.fail('CreateKey', 'lost reply', 1);
    await expect(keystore.create('ca-1', 'P-256')).rejects.toThrow('kms:CreateKey');
    kms.fail('DescribeKey', 'AccessDeniedException', 1);
    expect(await (await replica()).create('ca-1', 'P-256')).toBe(kms.live()[7]);
    expect(count('CreateKey')).toBe(1);
    expect(kms.aliases.get('alias/ca-1')).toBe(kms.live()[7]);
  });

  it.each(['CreateAlias', 'DescribeKey', 'GetPublicKey', 'Sign'])(
    'makes one key however often it restarts while %s is refused',
    async (action) => {
      const [kms, dataDir] = [await startKms(), scratch()];
      const start = async () => ensureRecord(await openTestCore({ dataDir, keystore: kms.settings }));
      kms.fail(action, 'InvalidGrantTokenException');
      for (let restart = 0; restart < 3; restart++) await failure(start());
      kms.heal();
      expect(kms.live()).toEqual([(await start()).current.held?.key.reference]);
    },
  );

  it('makes no second key when it may not see the first', async () => {
    const { kms, keystore, replica, clock } = await setUp();
    kms.fail('DescribeKey', 'AccessDeniedException');
    const arn = await keystore.create('ca-1', 'P-256');
    clock.advance(HOUR);
    await expect((await replica()).create('ca-1', 'P-256')).rejects.toThrow('AWS denies kms:DescribeKey');
    expect(kms.live()).toEqual([arn]);
  });

  it('leaves one key after a race, and after several crashes', async () => {
    const { kms, replica } = await setUp();
    for (const _ of [1, 2])
      await kms.actions.CreateKey({ KeyUsage: 'SIGN_VERIFY', Description: 'Castellan CA key ca-1' });
    const replicas = [await replica(), await replica(), await replica()];
    const first = await Promise.all(replicas.map((keystore) => keystore.create('ca-1', 'P-256')));
    const second = await Promise.all(replicas.map((keystore) => keystore.create('ca-2', 'P-256')));
    expect(kms.live()).toEqual([...new Set([...first, ...second])]);
    expect(kms.live()).toHaveLength(2);
  });

  it('names a spare key that it may not delete', async () => {
    const { kms, keystore, warnings } = await setUp();
    for (const _ of [1, 2])
      await kms.actions.CreateKey({ KeyUsage: 'SIGN_VERIFY', Description: 'Castellan CA key ca-1' });
    kms.fail('ScheduleKeyDeletion', 'AccessDeniedException');
    expect(await keystore.create('ca-1', 'P-256')).toBe(kms.live()[0]);
    expect(warnings).toEqual([expect.stringContaining(`${kms.live()[1]} was never used; delete it: AWS denies`)]);
  });

  it('makes another when an unused key has been deleted by a person', async () => {
    const { kms, keystore, clock } = await setUp();
    kms.actions.ScheduleKeyDeletion({ KeyId: await keystore.create('ca-1', 'P-256') });
    clock.advance(HOUR);
    expect([await keystore.create('ca-1', 'P-256')]).toEqual(kms.live());
  });

  it('waits out throttling, and the time that a new key takes to appear', async () => {
    const { kms, keystore } = await setUp();
    kms.fail('CreateKey', 'ThrottlingException', 2);
    kms.fail('CreateAlias', 'NotFoundException', 1);
    kms.fail('GetPublicKey', 'NotFoundException', 2);
    const arn = await keystore.create('ca-1', 'P-256');
    await keystore.open(arn);
    expect([kms.live(), [...kms.aliases.values()]]).toEqual([[arn], [arn]]);
  });
});

describe('a tag that IAM does not honour yet', () => {
  it('is waited for, with a word, by every replica', async () => {
    const { kms, keystore, replica, warnings } = await setUp();
    kms.fail('GetPublicKey', 'AccessDeniedException', 20);
    const arn = await keystore.create('ca-1', 'P-256');
    expect(kms.aliases.get('alias/ca-1')).toBe(arn);
    kms.fail('DescribeKey', 'NotFoundException', 2);
    kms.fail('Sign', 'AccessDeniedException', 20);
    const signer = await (await replica()).open(arn);
    expect(verify('sha256', DATA, signer.publicKey, await signer.sign(DATA))).toBe(true);
    expect(warnings).toEqual(Array(2).fill(expect.stringContaining(`honour the tag of new key ${arn}`)));
  });

  it('is waited for no longer than five minutes', async () => {
    const { kms, keystore, clock, count } = await setUp();
    const signer = await keystore.open(await keystore.create('ca-1', 'P-256'));
    kms.fail('Sign', 'AccessDeniedException');
    clock.advance(4 * MINUTE);
    const signing = failure(signer.sign(DATA));
    await expect.poll(() => count('Sign')).toBeGreaterThan(10);
    clock.advance(MINUTE);
    expect(await signing).toContain('AWS denies kms:Sign');
  });
});

it('gets credentials anew after a request to STS has hung', async () => {
  const sts = await startSts(1);
  const { keystore } = await setUp({ timeout: '1s' });
  await keystore.check?.();
  expect(sts.requests.length).toBeGreaterThan(1);
});

it('gets credentials anew after a credential_process has hung', async () => {
  const credentials = JSON.stringify({ Version: 1, AccessKeyId: 'test', SecretAccessKey: 'test' });
  const directory = scratch({ credentials });
  // The first run lasts until the test removes its directory.
  const script = `cd ${directory}; if mkdir hung; then while [ -d hung ]; do sleep 0.2; done; else cat credentials; fi`;
  const files = scratch({ script, config: '' });
  writeFiles(files, { config: `[profile slow]\ncredential_process = sh ${join(files, 'script')}\n` });
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('AWS_ACCESS_KEY_ID', undefined)
    .stubEnv('AWS_PROFILE', 'slow')
    .stubEnv('AWS_CONFIG_FILE', join(files, 'config'));
  const { keystore, count } = await setUp({ timeout: '1s' });
  await keystore.check?.();
  expect(count('ListKeys')).toBeGreaterThan(0);
});

describe('signing', () => {
  it.each(['ThrottlingException', 'KMSInternalException', 'KeyUnavailableException', 'lost reply'])(
    'tries again after %s',
    async (type) => {
      const { kms, keystore, existing } = await setUp();
      const signer = await keystore.open((await existing()).Arn);
      kms.fail('Sign', type, 1);
      expect(verify('sha256', DATA, signer.publicKey, await signer.sign(DATA))).toBe(true);
    },
  );

  it('gives up on throttling that does not end', async () => {
    const { kms, keystore, existing, count } = await setUp();
    const signer = await keystore.open((await existing()).Arn);
    kms.fail('Sign', 'ThrottlingException');
    expect(await failure(signer.sign(DATA))).toContain('ThrottlingException');
    expect(count('Sign')).toBe(5);
  });

  it('gives up on a KMS that does not answer', async () => {
    const { kms, keystore } = await setUp({ timeout: '1s' });
    kms.fail('CreateKey', 'silence');
    expect(await failure(keystore.create('ca-1', 'P-256'))).toContain('AWS KMS did not answer within 1s');
  });

  it('says at once that a key is disabled, doomed or of the wrong kind', async () => {
    const { keystore, existing, count } = await setUp();
    const key = await existing();
    const signer = await keystore.open(key.Arn);
    key.KeyState = 'Disabled';
    await expect(signer.sign(DATA)).rejects.toThrow(`KMS key ${key.Arn} is disabled; enable it`);
    expect(count('Sign')).toBe(1);
    await keystore.destroy(key.Arn);
    await expect(keystore.open(key.Arn)).rejects.toThrow('is PendingDeletion; cancel its deletion');
    await expect(keystore.open((await existing('ENCRYPT_DECRYPT')).Arn)).rejects.toThrow('not SIGN_VERIFY');
  });

  it('uses no signature that the public key does not verify', async () => {
    const [kms, impostor] = [await startKms(), await generateKey('P-256')];
    const { keys } = await openTestCore({ keystore: kms.settings });
    const signer = await keys.open(await keys.provide('ca-1', 'P-256'));
    for (const key of kms.keys) key.privateKey = impostor;
    await expect(signer.sign(DATA)).rejects.toThrow('does not verify');
  });
});

describe('an existing key', () => {
  async function withAlias() {
    const { kms, existing } = await setUp();
    const { Arn } = await existing();
    kms.actions.CreateAlias({ AliasName: 'alias/mesh', TargetKeyId: Arn });
    return { kms, Arn, core: await openTestCore({ keystore: kms.settings, authority: { key: 'alias/mesh' } }) };
  }

  it('is recorded by its ARN, since an alias can be pointed elsewhere', async () => {
    const { kms, Arn, core } = await withAlias();
    kms.fail('ListKeys', 'AccessDeniedException');
    expect((await ensureRecord(core)).current.held?.key).toEqual({ store: 'aws-kms', reference: Arn });
    expect(new Set(kms.calls)).toEqual(new Set(['ListKeys', 'DescribeKey', 'GetPublicKey', 'Sign']));
  });

  it.each(['DescribeKey', 'GetPublicKey', 'Sign'])('fails the check by name without kms:%s', async (action) => {
    const { kms, core } = await withAlias();
    kms.fail(action, 'AccessDeniedException');
    expect((await check(core)).find(({ name }) => name === 'key store')).toMatchObject({
      result: 'failed',
      detail: expect.stringContaining(`AWS denies kms:${action} on `),
    });
  });
});

it('makes no key during a check, and names kms:ListKeys if that is missing', async () => {
  const kms = await startKms();
  const core = await openTestCore({ keystore: kms.settings });
  expect((await check(core)).filter(({ result }) => result !== 'ok')).toEqual([]);
  kms.fail('ListKeys', 'AccessDeniedException');
  expect(JSON.stringify(await check(core))).toContain('AWS denies kms:ListKeys on *');
  expect(kms.keys).toEqual([]);
});
