import { join } from 'node:path';
import { beforeAll, expect, test, vi } from 'vitest';
import { credentialFor, credentialSettings } from '../../src/client/credentials/credential.js';
import { enrolments } from '../../src/enrolment/enrolments.js';
import { encode, OCTET_STRING, SEQUENCE } from '../../src/pki/der.js';
import { generateKey } from '../../src/pki/signer.js';
import { AWS_INSTANCE_PREFIX } from '../../src/protocol/aws-tokens.js';
import { HOUR } from '../../src/runtime/time.js';
import { AWS_INSTANCE_ID, INSTANCE, signDocument, startImds } from '../support/aws-identity.js';
import { writeConfig } from '../support/castellan.js';
import { adminJson } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { makeCa, type TestCa } from '../support/openssl.js';
import { openTestCa } from '../support/pipeline.js';

let imds: Awaited<ReturnType<typeof startImds>>;
let other: TestCa;
const caWith = (more = {}) =>
  openTestCa({ verifiers: [{ ...imds.verifier, ...more }, { type: 'client-certificate' }] });
const tokenOf = (signed: Buffer) => AWS_INSTANCE_PREFIX + signed.toString('base64');
const validToken = (fields = {}, args?) => tokenOf(signDocument(imds.signer, fields, args));
const fileOf = (pem: string) => join(scratch({ pem }), 'pem');
const INVALID = 'unauthenticated document_invalid';
const BOUND = 'unauthenticated already_enrolled';

beforeAll(async () => {
  imds = await startImds();
  other = makeCa({ keyType: 'RSA-2048' });
});

test('the first use binds an instance: a retry works, a replay does not, and the first key is retired in time', async () => {
  const { ask, outcome } = await caWith();
  const key = await generateKey('P-256');
  const { token } = await credentialFor(credentialSettings.parse(imds.credential), key);
  const first = await ask({ token, key });
  expect(first.id).toBe(AWS_INSTANCE_ID);
  expect(await outcome({ token, key })).toBe('issued');
  expect(await outcome({ token })).toBe(BOUND);
  expect(await outcome({ token: validToken({ pendingTime: '2030-01-01T00:00:00Z' }) })).toBe(BOUND);

  const third = await ask({ holding: await ask({ token, holding: first }) });
  expect(await outcome({ token, key })).toBe(BOUND);
  expect(await outcome({ token, key: third.key })).toBe('issued');
});

test('of twenty keys that race for an instance, one wins', async () => {
  const { outcome } = await caWith();
  const token = validToken();
  const keys = await Promise.all(Array.from({ length: 20 }, () => generateKey('P-256')));
  const outcomes = await Promise.all(keys.map((key) => outcome({ token, key })));
  expect(outcomes.sort()).toEqual(['issued', ...Array(19).fill(BOUND)]);
});

test('`machines forget` releases an instance, and whoever had it before stays out', async () => {
  const { ask, outcome, core, clock } = await caWith();
  const config = writeConfig({ dataDir: core.config.dataDir });
  const token = validToken();
  const impostor = await ask({ token });
  expect(await adminJson(config, 'machines', 'list')).toMatchObject([{ id: AWS_INSTANCE_ID, state: 'enrolled' }]);
  expect(await adminJson(config, 'machines', 'forget', '--idle', '1d')).toEqual([]);
  expect(await adminJson(config, 'machines', 'forget', INSTANCE)).toMatchObject([{ id: AWS_INSTANCE_ID }]);
  clock.advance(1000);
  const owner = await ask({ token });
  expect(await outcome({ holding: impostor })).toBe('unauthenticated not_enrolled');
  expect(await outcome({ holding: owner })).toBe('issued');
});

test('a renewal that was under way while its instance was released and bound anew is refused', async () => {
  const { ask, outcome, core, clock } = await caWith();
  const token = validToken();
  const impostor = await ask({ token });
  vi.spyOn(core.store, 'put').mockImplementationOnce(async (...write) => {
    const records = enrolments(core.store);
    for (const record of await records.list()) await records.delete(record);
    clock.advance(1000);
    await ask({ token });
    return core.store.put(...write);
  });
  expect(await outcome({ holding: impostor })).toBe('unauthenticated not_enrolled');
});

test('forged and damaged documents are refused', async () => {
  const { outcome } = await caWith({
    certificates: { ...imds.verifier.certificates, 'eu-south-1': fileOf(other.cert) },
  });
  const signed = signDocument(imds.signer);
  const forgeries = {
    'content changed': tokenOf(
      Buffer.from(signed.toString('latin1').replace(INSTANCE, 'i-0123456789abcdef1'), 'latin1'),
    ),
    "another region's key": tokenOf(signDocument(other)),
    'a certificate of its own': tokenOf(signDocument(other, {}, ['-stream'])),
    'an unknown region': validToken({ region: 'constructor' }),
    'SHA-1': validToken({}, ['-md', 'sha1']),
    'cut short': tokenOf(signed.subarray(0, -40)),
    'bytes after the end': tokenOf(Buffer.concat([signed, Buffer.from('{}')])),
    'deep nesting': tokenOf(Buffer.from('3080'.repeat(5000), 'hex')),
    nothing: AWS_INSTANCE_PREFIX,
  };
  for (const [what, token] of Object.entries(forgeries)) expect(await outcome({ token }), what).toBe(INVALID);
  expect(await outcome({ token: tokenOf(signDocument(other, { region: 'eu-south-1' })) })).toBe('issued');
});

test('definite lengths, and content in several pieces, are read alike', async () => {
  const { outcome } = await caWith();
  expect(await outcome({ token: validToken({ instanceId: 'i-1' }, ['-nocerts']) })).toBe('issued');
  const whole = signDocument(imds.signer, { instanceId: 'i-2' });
  // The content is one OCTET STRING with two octets of length. Its first octet becomes a piece of its own.
  const at = whole.indexOf('{\n  "accountId"');
  const rest = whole.subarray(at + 1, at + whole.readUInt16BE(at - 2));
  const pieces = [whole.subarray(at, at + 1), rest].map((piece) => encode(OCTET_STRING, piece));
  const split = Buffer.concat([whole.subarray(0, at - 4), ...pieces, whole.subarray(at + 1 + rest.length)]);
  expect(await outcome({ token: tokenOf(split) })).toBe('issued');
});

test('a document that is too large, or has too many parts, is refused without being read through', async () => {
  const { outcome, audit } = await caWith();
  const crowded = encode(SEQUENCE, Buffer.from('0500'.repeat(1000), 'hex'));
  for (const token of [validToken({ billingProducts: ['x'.repeat(4000)] }), tokenOf(crowded)]) {
    expect(await outcome({ token })).toBe(INVALID);
  }
  expect((await audit()).map(({ cause }) => cause)).toEqual([
    'it is over 4096 bytes',
    'it is not one whole BER value of at most 256 parts',
  ]);
});

test('another account is refused, and so is an instance older than maxAge', async () => {
  const { outcome, clock } = await caWith({ maxAge: '30m' });
  expect(await outcome({ token: validToken({ accountId: '210987654321' }) })).toBe('denied not_allowed');
  clock.advance(HOUR);
  expect(await outcome({ token: validToken() })).toBe('unauthenticated document_expired');
});

test.each([123456789012, '1234-5678-9012'])('the account may be written as %j', async (account) => {
  expect(await (await caWith({ accounts: [account] })).outcome({ token: validToken() })).toBe('issued');
});

test('an account that lost its leading zero, and the wrong kind of certificate, are named', async () => {
  await expect(caWith({ accounts: [12345678901] })).rejects.toThrow(/in quotes if it begins with 0/);
  const certificates = { 'us-west-2': fileOf(makeCa({ keyType: 'RSA-1024' }).cert) };
  await expect(caWith({ certificates })).rejects.toThrow(/its key is RSA-1024; save the region's RSA-2048/);
});
