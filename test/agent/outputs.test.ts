import { createPrivateKey, X509Certificate } from 'node:crypto';
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { readIdentity, startAgentCa, startTestAgent } from '../support/agent.js';
import { scratch } from '../support/directory.js';
import { openssl } from '../support/openssl.js';

let ca;
beforeAll(async () => {
  ca = await startAgentCa();
});

const visible = (directory: string) => readdirSync(directory).filter((name) => !name.startsWith('.'));
const opened = (file: string, password: string) =>
  openssl(['pkcs12', '-in', file, '-passin', `pass:${password}`, '-noenc']);

function serialIn(pem: string) {
  const leaf = new X509Certificate(pem);
  expect(leaf.checkPrivateKey(createPrivateKey(pem))).toBe(true);
  return leaf.serialNumber.toLowerCase();
}

test.each(['P-256', 'RSA-2048'])(
  'each output follows a renewal of a %s key, with its own mode and command',
  async (keyType) => {
    const [pem, stores, copies] = [scratch(), scratch(), scratch()];
    const password = 'a password that is longer than one block of the digest';
    const copy = (directory: string, name: string) => ({ command: ['cp', join(directory, name), copies] });
    const outputs = [
      { directory: pem, formats: ['pem', 'combined'], reload: copy(pem, 'combined.pem') },
      { directory: stores, formats: ['pkcs12'], password, mode: '0640', reload: copy(stores, 'keystore.p12') },
    ];
    const agent = await startTestAgent({ ...(await ca.enrolling()), keyType, outputs });
    const first = await agent.svid();
    await agent.whenDue();
    const { chain, roots } = await agent.svid(first);

    await expect.poll(() => serialIn(readFileSync(join(copies, 'combined.pem'), 'utf8'))).toBe(chain[0].serial);
    await expect.poll(() => serialIn(opened(join(copies, 'keystore.p12'), password))).toBe(chain[0].serial);
    expect(readIdentity(pem).roots).toBe(roots[0].pem);
    expect(opened(join(stores, 'truststore.p12'), password)).toContain(roots[0].pem);
    expect(() => opened(join(stores, 'keystore.p12'), 'another')).toThrow(/Mac verify error/);
    const modes = (directory: string) => visible(directory).map((name) => statSync(join(directory, name)).mode & 0o777);
    expect([modes(pem), modes(stores)]).toEqual([
      [0o644, 0o600, 0o600, 0o644],
      [0o640, 0o644],
    ]);
  },
);

test('an output that cannot be written holds up no other, and catches up', async () => {
  const [stores, pem, file] = [scratch(), scratch(), join(scratch({ password: 'secret\r\n' }), 'password')];
  const outputs = [{ directory: stores, formats: ['pkcs12'], password: { file } }, { directory: pem }];
  const agent = await startTestAgent({ ...(await ca.enrolling()), outputs });
  const first = await agent.svid();
  const stored = (password: string) => serialIn(opened(join(stores, 'keystore.p12'), password));
  await expect.poll(() => stored('secret')).toBe(first.chain[0].serial);
  rmSync(file);
  await agent.whenDue();
  const [leaf] = (await agent.svid(first)).chain;
  await agent.logged(/cannot use the password/);
  await expect.poll(() => readIdentity(pem).chain).toContain(leaf.pem);
  expect(stored('secret')).toBe(first.chain[0].serial);
  writeFileSync(file, 'changed');
  await expect.poll(() => stored('changed')).toBe(leaf.serial);
});

test('a format that is dropped leaves no file, and two agents never share an output', async () => {
  const [directory, settings] = [scratch({ notes: '' }), await ca.enrolling()];
  const agent = await startTestAgent({ ...settings, outputs: [{ directory }] });
  await expect.poll(() => existsSync(join(directory, 'key.pem'))).toBe(true);
  const converting = { mounted: settings.out, outputs: [{ directory, formats: ['combined'] }] };
  await expect(startTestAgent(converting)).rejects.toThrow(`cannot use ${directory}`);
  await agent.stop();
  await startTestAgent(converting);
  await expect.poll(() => visible(directory)).toEqual(['combined.pem', 'notes', 'root-cert.pem']);
});

test.each([
  [{ formats: ['pkcs12'] }, /password: goes with the format pkcs12/],
  [{ password: 'secret' }, /password: goes with the format pkcs12/],
  [{ formats: ['pkcs12'], password: 'pässword' }, /cannot use the password/],
  [{ owner: 'no-such-user' }, /cannot find the user/],
])('the output %j is refused', async (output, message) => {
  const outputs = [{ directory: scratch(), ...output }];
  await expect(startTestAgent({ ...(await ca.enrolling()), outputs })).rejects.toThrow(message);
});

test("an output cannot be in the agent's own directory", async () => {
  const settings = await ca.enrolling();
  await expect(startTestAgent({ ...settings, outputs: [{ directory: settings.out }] })).rejects.toThrow(/named twice/);
});
