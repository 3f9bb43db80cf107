import { createPublicKey, randomInt, verify } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, it, vi } from 'vitest';
import { findKeys, idOf } from '../../../keystores/pkcs11-objects.js';
import { connectToken } from '../../../keystores/pkcs11-session.js';
import { check } from '../../../src/app/check.js';
import { outsideCalls } from '../../../src/runtime/outside.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { openTestCore } from '../../support/embedded.js';
import { keyStoreContract, newKeyName } from '../../support/keystore-contract.js';
import { replicasOf } from '../../support/keystores.js';
import { opensslKey } from '../../support/openssl.js';
import { servesWithKeyIn } from '../../support/outside-key.js';
import { mustRun } from '../../support/process.js';
import { fromDebian } from '../../support/programs.js';

vi.mock('node:crypto', async (original) => {
  const crypto = await original<typeof import('node:crypto')>();
  return { ...crypto, randomInt: vi.fn(crypto.randomInt) };
});

const PIN = 'pin-4711';
const DATA = Buffer.from('to be signed');
const PACKAGES = ['softhsm2', 'libsofthsm2'];

let module: string;
let util: (...args: string[]) => Promise<string>;
const settings = (changes = {}) => ({ type: 'pkcs11', module, token: 'ca', pin: PIN, timeout: '60s', ...changes });

beforeAll(async () => {
  module = await fromDebian(PACKAGES, 'usr/lib/softhsm/libsofthsm2.so');
  const program = await fromDebian(PACKAGES, 'usr/bin/softhsm2-util');
  process.env.SOFTHSM2_CONF = join(scratch({ conf: `directories.tokendir = ${scratch()}\n` }), 'conf');
  util = (...args) => mustRun(program, ['--module', module, '--pin', PIN, ...args]);
  for (const label of ['other', 'ca']) await util('--init-token', '--free', '--label', label, '--so-pin', '5678');
});

keyStoreContract('SoftHSM', replicasOf(settings));
servesWithKeyIn(settings);

const keyring = async (changes = {}) => (await openTestCore({ keystore: settings(changes) })).keys;

async function importKey(keyType: string, label: string, id: string) {
  const key = opensslKey(keyType);
  await util('--import', join(scratch({ key }), 'key'), '--token', 'ca', '--label', label, '--id', id);
  return createPublicKey(key);
}

/** The processes that this test has started. */
const children = () => readFileSync(`/proc/${process.pid}/task/${process.pid}/children`, 'utf8').match(/\d+/g) ?? [];

it.each([
  ['P-384', 'a1'],
  ['RSA-2048', 'a2'],
  ['P-256', 'a3'.repeat(16)],
])('opens a %s key that another tool stored, by its label', async (keyType, id) => {
  const publicKey = await importKey(keyType, `Mesh ${keyType}`, id);
  const keys = await keyring();
  const key = await keys.provide('unused', 'P-256', `Mesh ${keyType}`);
  expect(key.reference).toBe(`Mesh ${keyType}#${id}`);
  const signature = await (await keys.open(key)).sign(DATA);
  expect(verify(keyType === 'P-384' ? 'sha384' : 'sha256', DATA, publicKey, signature)).toBe(true);
});

it('does not choose between two keys with one label', async () => {
  await importKey('P-256', 'twin', 'b1');
  const publicKey = await importKey('P-256', 'twin', 'b2');
  const keystore = await (await keyring()).preferred();
  await expect(keystore.open('twin')).rejects.toThrow('give LABEL#ID');
  await expect(keystore.destroy('twin')).rejects.toThrow('none is destroyed');
  expect((await keystore.open('twin#B2')).publicKey.equals(publicKey)).toBe(true);
});

it('opens a key by a reference with the 16-byte ID that release 0.1.0 gave it', async () => {
  const [name, id] = [newKeyName(), 'c4'.repeat(16)];
  const publicKey = await importKey('P-256', name, id);
  const keystore = await (await keyring()).preferred();
  expect(await keystore.create(name, 'P-256')).toBe(`${name}#${id}`);
  expect(verify('sha256', DATA, publicKey, await (await keystore.open(`${name}#${id}`)).sign(DATA))).toBe(true);
});

it("gives a new key another ID than somebody else's key has, and leaves that key alone", async () => {
  const [name, publicKey] = [newKeyName(), await importKey('P-256', 'theirs', '00d1')];
  const keystore = await (await keyring()).preferred();
  vi.mocked(randomInt).mockReturnValueOnce(0xd1).mockReturnValueOnce(0xd2);
  expect(await keystore.create(name, 'P-256')).toBe(`${name}#00d2`);
  await expect(keystore.open(`${name}#00d1`)).rejects.toThrow('has no private key');
  expect((await keystore.open('theirs')).publicKey.equals(publicKey)).toBe(true);
});

it('leaves one key that cannot be read out, after a race and after losing its claim', async () => {
  const [name, replica] = [newKeyName(), replicasOf(settings)];
  const replicas = [await replica(), await replica(), await replica()];
  const [reference] = await Promise.all(replicas.map((keystore) => keystore.create(name, 'P-256')));
  expect(await (await (await keyring()).preferred()).create(name, 'P-256')).toBe(reference);

  const token = connectToken({ ...settings(), pin: () => PIN, call: outsideCalls('SoftHSM', { timeout: 60_000 }) });
  const handles = await token.use((session) => findKeys(session, 'private', { label: name }));
  expect(handles).toHaveLength(1);
  const CKA_VALUE = 0x11;
  await expect(
    token.use((session) => session('C_GetAttributeValue', handles[0], [{ type: CKA_VALUE }])),
  ).rejects.toThrow('CKR_ATTRIBUTE_SENSITIVE');
  token.close();
});

it('looks again when another replica destroys a key that it has just found', async () => {
  const [name, other] = [newKeyName(), await replicasOf(settings)()];
  const reference = await other.create(name, 'P-256');
  const token = connectToken({ ...settings(), pin: () => PIN, call: outsideCalls('SoftHSM', { timeout: 60_000 }) });
  const found: number[] = [];
  await token.use(async (session) => {
    const handles = await findKeys(session, 'private', { label: name });
    found.push(handles.length);
    await other.destroy(reference);
    for (const handle of handles) await idOf(session, handle);
  });
  token.close();
  expect(found).toEqual([1, 0]);
});

// About one signature in 256 has an r or an s that is a byte short in DER.
it('encodes short and long ECDSA integers alike', async () => {
  const keys = await keyring({ token: 'other' });
  const signer = await keys.open(await keys.provide(newKeyName(), 'P-256'));
  const lengths = new Set<number>();
  for (let made = 0; made < 10_000 && ![31, 32, 33].every((length) => lengths.has(length)); made++) {
    const signature = await signer.sign(DATA);
    lengths.add(signature[3]).add(signature[5 + signature[3]]);
  }
  expect([...lengths]).toEqual(expect.arrayContaining([31, 32, 33]));
});

it.each(['SIGKILL', 'SIGSTOP'])('replaces a library that got %s, and signs again', async (signal) => {
  const before = children();
  const keys = await keyring({ token: 'other', timeout: signal === 'SIGSTOP' ? '5s' : '60s' });
  const signer = await keys.open(await keys.provide(newKeyName(), 'P-256'));
  const [library] = children().filter((pid) => !before.includes(pid));
  process.kill(Number(library), signal);
  expect(verify('sha256', DATA, signer.publicKey, await signer.sign(DATA))).toBe(true);
  await expect.poll(children).not.toContain(library);
});

it('tries a wrong PIN once, and the right one when its file changes', async () => {
  const directory = scratch({ pin: 'wrong-pin\n' });
  const keystore = await (await keyring({ token: 'other', pin: { file: join(directory, 'pin') } })).preferred();
  await expect(keystore.check?.()).rejects.toThrow('token "other" refuses the PIN');
  const before = children();
  const again = expect(keystore.check?.()).rejects.toThrow('refuses the PIN');
  await new Promise(setImmediate);
  expect(before).toEqual(expect.arrayContaining(children()));
  await again;
  writeFiles(directory, { pin: `${PIN}\r\n` });
  await expect(keystore.check?.()).resolves.toBeUndefined();
});

it.each([
  [{ token: 'cb' }, /has no token labelled "cb"; it has .*"ca"/],
  [{ module: join(scratch(), 'missing.so') }, /cannot load the PKCS#11 module .*missing\.so/],
])('says in a check what is wrong with %o', async (changes, message) => {
  const findings = await check(await openTestCore({ keystore: settings(changes) }));
  expect(findings.find(({ result }) => result === 'failed')?.detail).toMatch(message);
});
