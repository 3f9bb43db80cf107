import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { createJoinToken } from '../../../src/enrolment/join-tokens.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { DAY, HOUR, MINUTE } from '../../../src/runtime/time.js';
import { readIdentity, startAgentCa, startSteppedAgent } from '../../support/agent.js';
import { WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { movableClock } from '../../support/embedded.js';

// Leaves last two hours here. TLS goes by the real clock, so the CA's is moved by less than half a day, after which it
// would replace its own certificate.

const LEAP = 5 * HOUR;
const EARLY = /not valid until .* this machine's clock says .* CA's clock was ahead .* this machine's is behind/;
const EXPIRED = /expired at .* this machine's clock says .* CA's clock was behind .* this machine's is ahead/;

async function start(settings = {}) {
  const ca = await startAgentCa();
  const all = { ...(await ca.enrolling()), ttl: '2h', http: { listen: '127.0.0.1:0' }, ...settings };
  const clock = movableClock();
  const onDisk = () => readIdentity(all.out).chain;
  return { ca, clock, all, onDisk, run: (more = {}) => startSteppedAgent({ ...all, ...more }, clock) };
}

/** Whether the agent has a new certificate that is valid by `clock`. */
function expectRenewed(svid, before, clock: () => number) {
  const [{ serial, notBefore, notAfter }] = svid.chain;
  expect(serial).not.toBe(before?.chain[0].serial);
  expect([notBefore <= clock(), clock() < notAfter]).toEqual([true, true]);
}

describe('a new certificate that is not valid yet', () => {
  test("leaves the good one in place, and the agent renews once the CA's clock is put right", async () => {
    const { ca, clock, run, onDisk } = await start();
    const agent = await run();
    const first = await agent.svid();
    ca.clock.advance(LEAP);
    expect(await agent.whenDue()).toBe(first);
    await agent.logged(EARLY);
    expect(await agent.after(MINUTE)).toBe(first);
    expect([onDisk(), (await agent.get('/readyz')).status]).toEqual([writeCertificates(first.chain), 200]);

    ca.clock.advance(clock() - ca.clock());
    expectRenewed(await agent.after(MINUTE), first, clock);
    expect(agent.log.at(-1)).toMatchObject({ msg: 'recovered', topic: 'renewal' });
  });

  test("is installed once this machine's clock is put right, even with the CA down", async () => {
    const { ca, clock, run, all } = await start();
    const agent = await run();
    const first = await agent.svid();
    ca.clock.advance(MINUTE);
    expect(await agent.after(-HOUR)).toBe(first);
    await agent.logged(EARLY);
    expect(await (await agent.get('/readyz')).text()).toContain('is not valid yet; check the clocks');
    const deferred = join(all.out, '.deferred-svid.json');
    expect(statSync(deferred).mode & 0o777).toBe(0o600);

    await ca.server.stop();
    expectRenewed(await agent.after(HOUR), first, clock);
    expect(existsSync(deferred)).toBe(false);
  });

  test('is installed when its time comes, on a machine whose clock stays behind', async () => {
    const { ca, clock, run } = await start();
    const agent = await run();
    const first = await agent.svid();
    ca.clock.advance(80 * MINUTE);
    expect(await agent.after(70 * MINUTE)).toBe(first);
    for (let minutes = 0; minutes < 10; minutes += 2) {
      ca.clock.advance(2 * MINUTE);
      await agent.after(2 * MINUTE);
    }
    expectRenewed(agent.identity.get(), first, clock);
  });
});

describe('a first enrolment that gets such a certificate', () => {
  test('writes no files, names the clocks, and works again with the same token', async () => {
    const { ca, all } = await start();
    const options = { server: ca.address, token: all.token, directory: all.out };
    ca.clock.advance(LEAP);
    await expect(enroll(options)).rejects.toThrow(EARLY);
    expect(existsSync(join(all.out, 'cert-chain.pem'))).toBe(false);
    ca.clock.advance(-LEAP);
    expectRenewed(await enroll(options), undefined, Date.now);
  });

  test("goes on, through a restart, until the CA's clock is put right", async () => {
    const { ca, clock, run } = await start();
    ca.clock.advance(LEAP);
    const before = await run();
    await before.logged(EARLY);
    await before.stop();
    const agent = await run();
    expect(await agent.after(MINUTE)).toBeUndefined();
    ca.clock.advance(-LEAP);
    const first = await agent.after(MINUTE);
    expectRenewed(first, undefined, clock);
    expectRenewed(await agent.whenDue(), first, clock);
  });

  test("is not lost if the token has expired, or is gone, before this machine's clock is put right", async () => {
    const { ca, clock, run } = await start();
    const pins = (await ca.server.request()).roots.map(({ caId }) => caId);
    const terms = { id: WEB, pins, createdAt: Date.now(), expiresAt: Date.now() + 10 * MINUTE, uses: 1 };
    clock.advance(-LEAP);
    const before = await run({ token: await createJoinToken(ca.core.store, terms) });
    await before.logged(EARLY);
    ca.clock.advance(20 * MINUTE);
    await before.after(MINUTE);
    expect((await before.logged(/token has expired/)).msg).toMatch(EARLY);
    await before.stop();
    expectRenewed(await (await run({ token: undefined })).after(LEAP), undefined, clock);
  });
});

describe('an agent that already holds such a certificate', () => {
  /** Both clocks leap, so the certificate is installed. */
  async function leapt(renewals: number) {
    const parts = await start();
    const { ca, clock, run } = parts;
    if (renewals === 0) for (const each of [ca.clock, clock]) each.advance(LEAP);
    const agent = await run();
    const first = await agent.svid();
    if (renewals > 0) ca.clock.advance(LEAP);
    const early = await agent.after(renewals * LEAP);
    expect(early.chain[0].notBefore).toBeGreaterThan(Date.now() + HOUR);
    return { ...parts, agent, first, early };
  }

  test.each(['running', 'restarted'])('goes back to the one before when %s, and renews with it', async (how) => {
    const { ca, clock, run, onDisk, first, agent: before } = await leapt(1);
    if (how === 'restarted') await before.stop();
    for (const each of [ca.clock, clock]) each.advance(-LEAP);
    const agent = how === 'restarted' ? await run({ token: undefined }) : before;
    await agent.logged(EARLY);
    expect(onDisk()).toBe(writeCertificates(first.chain));
    expectRenewed(await agent.whenDue(), first, clock);
  });

  test('from its first enrolment uses its spent token again', async () => {
    const { ca, clock, agent, early } = await leapt(0);
    ca.clock.advance(-LEAP);
    const again = await agent.after(-LEAP);
    expectRenewed(again, early, clock);
    expectRenewed(await agent.whenDue(), again, clock);
  });
});

describe('a new certificate that has expired', () => {
  test('does not replace one that is valid', async () => {
    const { ca, clock, run } = await start();
    const before = await run({ ttl: '10h' });
    const first = await before.svid();
    await before.stop();
    const agent = await run();
    expect((await agent.whenDue()).chain[0].serial).toBe(first.chain[0].serial);
    await agent.logged(EXPIRED);
    ca.clock.advance(clock() - ca.clock());
    expectRenewed(await agent.after(MINUTE), first, clock);
  });

  test('is written at half life all the same, since it may be this machine that is ahead', async () => {
    const { ca, clock, run } = await start();
    clock.advance(DAY);
    const agent = await run();
    const first = await agent.svid();
    await agent.logged(EXPIRED);
    expect(await agent.after(MINUTE)).toBe(first);
    ca.clock.advance(70 * MINUTE);
    expect(await agent.after(MINUTE)).not.toBe(first);
  });
});

test("a CA whose own certificate is not valid yet is reported with this machine's time", async () => {
  const clock = movableClock();
  clock.advance(LEAP);
  const ca = await startAgentCa({}, clock);
  await expect(enroll({ server: ca.address, token: await ca.token(), directory: scratch() })).rejects.toThrow(
    /is not yet valid by this machine's clock, which says .*; check that clock, and the CA's/,
  );
});
