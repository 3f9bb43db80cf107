import { cpSync, existsSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { requireRecord } from '../../../src/ca/continuity/creation.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { revoke, undoRevocation } from '../../../src/revocation/revocations.js';
import { HOUR, MINUTE } from '../../../src/runtime/time.js';
import { openWorkloadApi, readIdentity, startAgentCa, startSteppedAgent } from '../../support/agent.js';
import { AWS_INSTANCE_ID, AWS_ROLE_ID, startImds, startSts } from '../../support/aws-identity.js';
import { API, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { movableClock } from '../../support/embedded.js';
import { GCP_ID, startGcp } from '../../support/gcp.js';
import { opensslVerify } from '../../support/openssl.js';
import { freePort } from '../../support/process.js';

// Leaves last a day here. The agent's clock is moved to make a renewal due.

const verifiersOf = (ca) => ca.server.audit().flatMap(({ serial, verifier }) => (serial ? [verifier] : []));
const rootFile = (ca) => join(scratch({ roots: ca.server.roots() }), 'roots');

async function enrolled(ca, settings = {}) {
  const all = { ...(await ca.enrolling()), ...settings };
  const clock = movableClock();
  const agent = await startSteppedAgent(all, clock);
  async function renewal() {
    const before = agent.identity.get();
    await agent.whenDue();
    return agent.svid(before);
  }
  return { agent, clock, renewal, settings: all, first: await agent.svid() };
}

async function emergency(ca) {
  const before = ca.server.roots();
  await ca.core.rotation.emergency((await requireRecord(ca.core)).epoch, { keepNew: false });
  await ca.restart();
  expect(ca.server.roots()).not.toBe(before);
}

test('an agent enrols by its token, and renews by its certificate with a new key', async () => {
  const ca = await startAgentCa();
  const { first, renewal, settings, agent } = await enrolled(ca);
  const second = await renewal();
  expect(second.id).toBe(WEB);
  expect(second.key.equals(first.key)).toBe(false);
  const { chain, roots } = readIdentity(settings.out);
  expect(chain).toBe(writeCertificates(second.chain));
  expect(opensslVerify(chain, roots)).toBe('OK');
  await expect.poll(() => verifiersOf(ca)).toEqual(['join-token', 'client-certificate']);
  expect(JSON.stringify(agent.log)).not.toContain(settings.token.split('.')[2]);
});

test('it resumes with no token from what enroll wrote, keeps the kind of key, and applies a new mode', async () => {
  const ca = await startAgentCa();
  const out = scratch();
  const first = await enroll({ server: ca.address, token: await ca.token(), directory: out, keyType: 'P-384' });
  const resumed = await enrolled(ca, { out, token: undefined, files: { group: process.getgid() } });
  expect(resumed.first.chain[0].serial).toBe(first.chain[0].serial);
  expect(statSync(join(out, 'key.pem')).mode & 0o777).toBe(0o640);
  expect((await resumed.renewal()).key.asymmetricKeyDetails.namedCurve).toBe('secp384r1');
});

test('it keeps its certificate while the CA is down, through a restart too, and renews when the CA is back', async () => {
  const ca = await startAgentCa();
  const { agent, clock, first, settings } = await enrolled(ca);
  await ca.server.stop();
  await agent.stop();
  clock.advance(14 * HOUR);
  const again = await startSteppedAgent(settings, clock);
  await again.logged(/cannot be reached/);
  const held = again.identity.get();
  expect(held.chain[0].serial).toBe(first.chain[0].serial);
  await ca.restart();
  await again.after(MINUTE);
  expect((await again.svid(held)).id).toBe(WEB);
});

test('it waits for a CA that is not up yet', async () => {
  const ca = await startAgentCa();
  await ca.server.stop();
  const agent = await startSteppedAgent(await ca.enrolling());
  await agent.logged(/cannot be reached/);
  await ca.restart();
  expect((await agent.after(MINUTE)).id).toBe(WEB);
});

test("it passes over an address that is closed or another CA's", async () => {
  const [ca, stranger] = await Promise.all([startAgentCa(), startAgentCa()]);
  const servers = [`127.0.0.1:${await freePort()}`, stranger.address, ca.address];
  const { renewal } = await enrolled(ca, { servers });
  expect((await renewal()).id).toBe(WEB);
  expect(stranger.server.audit()).toEqual([]);
});

test('a first enrolment that is refused ends the agent, and leaves no certificate', async () => {
  const ca = await startAgentCa();
  const { settings } = await enrolled(ca);
  const out = scratch();
  const second = await startSteppedAgent({ ...settings, out });
  await second.after(0);
  expect(await second.refused).toMatchObject({ reason: 'token_spent' });
  expect(existsSync(join(out, 'cert-chain.pem'))).toBe(false);
});

test('one directory takes one agent at a time, and no enroll beside it', async () => {
  const ca = await startAgentCa();
  const { agent, settings } = await enrolled(ca);
  const busy = { cause: { message: expect.stringContaining('another castellan agent') } };
  await expect(startSteppedAgent(settings)).rejects.toMatchObject(busy);
  const again = { server: ca.address, token: await ca.token(API), directory: settings.out };
  await expect(enroll(again)).rejects.toMatchObject(busy);
  await agent.stop();
  expect((await enroll(again)).id).toBe(API);
});

test('damaged files are named, and replaced only if there is a token', async () => {
  const ca = await startAgentCa();
  const { agent, settings } = await enrolled(ca);
  await agent.stop();
  writeFileSync(join(settings.out, 'key.pem'), 'cut sh');
  await expect(startSteppedAgent({ ...settings, token: undefined })).rejects.toThrow(
    /no PEM private key.*give a token/,
  );
  expect(readFileSync(join(settings.out, 'key.pem'), 'utf8')).toBe('cut sh');
  await enrolled(ca, { out: settings.out });
  expect(readIdentity(settings.out).leaf.subjectAltName).toBe(`URI:${WEB}`);
});

test('a machine that was off past its expiry serves nothing stale, and renews without a token', async () => {
  const ca = await startAgentCa();
  const out = scratch();
  await enroll({ server: ca.address, token: await ca.token(), directory: out, ttl: HOUR });
  await ca.server.stop();
  const clock = movableClock();
  clock.advance(2 * HOUR);
  const socket = join(scratch(), 'api');
  const agent = await startSteppedAgent({ servers: [ca.address], out, workloadApi: { socket } }, clock);
  const stale = openWorkloadApi(socket);
  await expect.poll(() => stale.error?.details).toContain('has expired');
  await ca.restart();
  ca.clock.advance(2 * HOUR);
  expect((await agent.after(MINUTE)).chain[0].notAfter).toBeGreaterThan(ca.clock() + HOUR);
  await expect.poll(() => ca.server.audit().at(-1).principal).toMatch(/^lapsed-certificate:/);
});

test('a revoked machine does not fall back to its token, and renews once the revocation is undone', async () => {
  const ca = await startAgentCa();
  const path = join(scratch({ token: await ca.token() }), 'token');
  const { agent, clock, first } = await enrolled(ca, { token: undefined, credential: { type: 'token-file', path } });
  writeFileSync(path, await ca.token(API));
  await revoke(ca.core.store, { by: 'id', target: WEB, revokedAt: Date.now() });
  await ca.restart();
  clock.advance(14 * HOUR);
  await agent.logged(/revoked/);
  await undoRevocation(ca.core.store, { by: 'id', target: WEB });
  await ca.server.tick();
  await agent.after(MINUTE);
  expect((await agent.svid(first)).id).toBe(WEB);
});

describe('after an emergency rotation', () => {
  test('a new join token in the token file gets the machine back in', async () => {
    const ca = await startAgentCa();
    const path = join(scratch({ token: `\uFEFF${await ca.token()}\r\n` }), 'token');
    const { agent, clock, first } = await enrolled(ca, { token: undefined, credential: { type: 'token-file', path } });
    rmSync(path);
    await emergency(ca);
    clock.advance(14 * HOUR);
    await agent.logged(/cannot be reached/);
    writeFileSync(path, await ca.token());
    await agent.after(0);
    expect(writeCertificates((await agent.svid(first)).roots)).toBe(ca.server.roots());
  });

  test('a cloud machine falls back to its credential once its CA file has the new root', async () => {
    const imds = await startImds();
    const ca = await startAgentCa({ verifiers: [imds.verifier, { type: 'client-certificate' }] });
    const caFile = rootFile(ca);
    const { renewal } = await enrolled(ca, { token: undefined, credential: imds.credential, caFile });
    await renewal();
    await emergency(ca);
    writeFileSync(caFile, ca.server.roots());
    const after = await renewal();
    expect([after.id, writeCertificates(after.roots)]).toEqual([AWS_INSTANCE_ID, ca.server.roots()]);
  });

  test('neither an old token nor an old CA file makes the agent trust the dropped root again', async () => {
    const ca = await startAgentCa();
    const [caFile, oldToken] = [rootFile(ca), await ca.token()];
    const { agent, settings } = await enrolled(ca);
    await agent.stop();
    // This replica stays on the old root, and stands for whoever has its key.
    const frozen = await frozenCopyOf(ca);
    await emergency(ca);
    await enroll({ server: ca.address, token: await ca.token(), directory: settings.out });

    const clock = movableClock();
    clock.advance(14 * HOUR);
    const again = await startSteppedAgent(
      { servers: [frozen.address], out: settings.out, token: oldToken, caFile },
      clock,
    );
    await again.logged(/cannot be reached/);
    expect(frozen.server.audit()).toEqual([]);
    expect(readIdentity(settings.out).roots).toBe(ca.server.roots());
  });
});

async function frozenCopyOf(ca) {
  const dataDir = scratch();
  cpSync(ca.core.config.dataDir, dataDir, { recursive: true });
  const copy = await startAgentCa({ dataDir });
  expect(copy.server.roots()).toBe(ca.server.roots());
  return copy;
}

test('a caller that may not renew by certificate is refused once, and then goes straight to its token', async () => {
  const ca = await startAgentCa();
  const { renewal } = await enrolled(ca, { token: 'web-token', caFile: rootFile(ca) });
  await renewal();
  await renewal();
  await expect.poll(() => verifiersOf(ca)).toHaveLength(3);
  expect(ca.server.audit().flatMap(({ reason }) => reason ?? [])).toEqual(['not_enrolled']);
});

test.each([
  ['gcp', startGcp, GCP_ID],
  ['aws-iam', startSts, AWS_ROLE_ID],
])('a machine enrols and renews with the %s credential', async (_type, start, id) => {
  const { verifier, credential } = await start();
  const ca = await startAgentCa({ verifiers: [verifier, { type: 'client-certificate' }] });
  const { first, renewal } = await enrolled(ca, { token: undefined, credential, caFile: rootFile(ca) });
  expect([first.id, (await renewal()).id]).toEqual([id, id]);
});
