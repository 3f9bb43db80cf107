import { randomBytes } from 'node:crypto';
import { expect, test, vi } from 'vitest';
import type { Claims } from '../../keystores/create-once.js';
import { pkcs11KeyStore } from '../../keystores/pkcs11.js';
import * as library from '../../keystores/pkcs11-library.js';
import { outsideCalls } from '../../src/runtime/outside.js';
import { yubiHsm } from '../support/yubihsm.js';

const LONG_LABEL = 'castellan-4a87c093038c-intermediate-0-p-256';

/** A replica that is logged in. Its claim on a name is won by whatever `winner` gives. */
async function loggedIn(winner = (own: string) => own) {
  const device = yubiHsm((method, reason) => new library.Pkcs11Failure(method, reason));
  vi.spyOn(library, 'startLibrary').mockImplementation(device.startLibrary);
  const claims = { get: async () => undefined, claim: async (_name, own) => winner(own) } as Claims;
  const [call, warn] = [outsideCalls('it', { concurrency: 1, timeout: 60_000 }), vi.fn()];
  const keystore = pkcs11KeyStore({ module: 'yubihsm.so', token: 'YubiHSM', pin: () => 'pin', call, claims, warn });
  await keystore.check?.();
  /** Makes a key in another process. */
  function elsewhere(label: string, idBytes: number) {
    const key = device.generate(label, randomBytes(idBytes));
    return { key, reference: `${label}#${key.side.id.toString('hex')}` };
  }
  return { device, keystore, warn, elsewhere };
}

const NAMES = [
  ['ca-1', 2],
  ['ca-1', 16],
  [LONG_LABEL, 2],
] as const;

test('a new key has an ID that the device itself can hold, even if some are taken', async () => {
  const { device, keystore } = await loggedIn();
  device.collisions = 2;
  expect(await keystore.create('ca-1', 'P-256')).toMatch(/^ca-1#[0-9a-f]{4}$/);
  expect(device.keys.size).toBe(1);
  device.collisions = Infinity;
  await expect(keystore.create('ca-2', 'P-256')).rejects.toThrow('under any of 8 IDs');
});

test.each(NAMES)('key %s with a %i-byte ID, made since we logged in, is opened and destroyed', async (label, bytes) => {
  const { device, keystore, elsewhere } = await loggedIn();
  const { key, reference } = elsewhere(label, bytes);
  expect((await keystore.open(reference)).publicKey.equals(key.publicKey)).toBe(true);
  await keystore.destroy(elsewhere(label, bytes).reference);
  expect([...device.keys]).toEqual([key]);
});

test.each(NAMES)('losing the race to key %s with a %i-byte ID destroys only our own', async (label, bytes) => {
  let winner: ReturnType<typeof elsewhere> | undefined;
  const { device, keystore, elsewhere, warn } = await loggedIn(() => {
    winner = elsewhere(label, bytes);
    return winner.reference;
  });
  expect(await keystore.create(label, 'P-256')).toBe(winner?.reference);
  expect([[...device.keys], warn.mock.calls]).toEqual([[winner?.key], []]);
});

test('nothing is destroyed, or called unused, while the winner cannot be told from a spare', async () => {
  const { device, keystore, warn } = await loggedIn(() => `ca-1#${'ab'.repeat(16)}`);
  await keystore.create('ca-1', 'P-256');
  expect(device.keys.size).toBe(1);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('is kept, since it may be'), expect.any(Error)]]);
});

test("a copy of the winner's key is not a spare", async () => {
  const { device, keystore } = await loggedIn((own) => {
    device.generate('ca-1', Buffer.from('copy')).publicKey = [...device.keys][0].publicKey;
    return own;
  });
  await keystore.create('ca-1', 'P-256');
  expect(device.keys.size).toBe(2);
});
