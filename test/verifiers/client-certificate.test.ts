import { describe, expect, test } from 'vitest';
import { requireRecord } from '../../src/ca/continuity/creation.js';
import { parseCertificate } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { leafSigner } from '../../src/pki/leaf.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { API, staticTokens, WEB } from '../support/castellan.js';
import { startEmbedded } from '../support/embedded.js';
import { identityOf, openTestCa } from '../support/pipeline.js';

const LAPSED = 'unauthenticated certificate_expired';
const INVALID = 'unauthenticated certificate_invalid';
const caWith = (more = {}, settings = {}) =>
  openTestCa({
    verifiers: [staticTokens(), { type: 'join-token' }, { type: 'client-certificate', ...more }],
    ...settings,
  });

async function rotateFully({ core, clock, authority }) {
  await core.rotation.start();
  for (const step of ['switch', 'finish']) {
    clock.advance(2 * DAY);
    expect((await core.rotation.step()).took).toBe(step);
  }
  await authority.followRecord();
}

test('an enrolled machine renews, also beside its spent token, and when that has expired', async () => {
  const { ask, joinToken, outcome, clock } = await caWith();
  const token = await joinToken(WEB);
  const first = await ask({ token, holding: await ask({ token }) });
  clock.advance(2 * HOUR);
  expect(await outcome({ token })).toBe('unauthenticated token_expired');
  const second = await ask({ token, holding: first });
  expect((await ask({ holding: second })).id).toBe(WEB);
});

test('a token that has uses left is not spent on a renewal, and still serves beside a useless certificate', async () => {
  const { ask, joinToken, outcome } = await caWith();
  const token = await joinToken(WEB, 2);
  await ask({ token, holding: await ask({ token }) });
  expect((await ask({ token, holding: await ask({ token: 'api-token' }) })).id).toBe(WEB);
  expect(await outcome({ token })).toBe('unauthenticated token_spent');
});

test("a certificate got by token does not renew itself, even with an enrolled machine's ID", async () => {
  const { ask, enrol, outcome } = await caWith();
  await enrol(WEB);
  expect(await outcome({ holding: await ask({ token: 'web-token' }) })).toBe('unauthenticated not_enrolled');
});

test('a listed ID renews without enrolling, but has no grace period', async () => {
  const { ask, outcome, clock } = await caWith({ ids: ['spiffe://cluster.local/ns/*/sa/web'] });
  const holding = await ask({ holding: await ask({ token: 'web-token' }) });
  expect(await outcome({ holding: await ask({ token: 'api-token' }) })).toBe('unauthenticated not_enrolled');
  clock.advance(DAY + HOUR);
  expect(await outcome({ holding })).toBe(LAPSED);
  await expect(caWith({ ids: ['spiffe://other.example/**'] })).rejects.toThrow(/outside trust domain/);
});

test("another CA's certificate, a CA certificate and one from the future are refused", async () => {
  const [ca, other] = [await caWith({ ids: [WEB] }), await caWith()];
  const [foreign, own] = [await other.enrol(WEB), await ca.enrol(WEB)];
  expect(await ca.outcome({ holding: { chain: [...foreign.chain, ...foreign.roots] } })).toBe(INVALID);
  expect(await ca.outcome({ holding: { chain: [own.roots[0]] } })).toBe(INVALID);
  ca.clock.advance(-HOUR);
  expect(await ca.outcome({ holding: own })).toBe(INVALID);
});

describe('after its certificate has expired', () => {
  test('a machine gets back in for seven days, and the audit log says so', async () => {
    const { enrol, outcome, clock, audit } = await caWith();
    const [early, late] = [await enrol(WEB), await enrol(WEB)];
    clock.advance(8 * DAY - HOUR);
    expect(await outcome({ holding: early })).toBe('issued');
    expect((await audit()).at(-1)).toMatchObject({
      audit: 'issued',
      principal: `lapsed-certificate:${early.chain[0].serial}`,
    });
    clock.advance(2 * HOUR);
    expect(await outcome({ holding: late })).toBe(LAPSED);
  });

  test('a grace period of zero lets nobody back in', async () => {
    const { enrol, outcome, clock } = await caWith({ gracePeriod: '0s' });
    const holding = await enrol(WEB);
    clock.advance(DAY + 1000);
    expect(await outcome({ holding })).toBe(LAPSED);
  });

  test('a machine whose replies were lost gets back in, and a key that it has left behind does not', async () => {
    const { ask, enrol, outcome, clock } = await caWith();
    const discarded = await enrol(WEB);
    const held = await ask({ holding: discarded });
    for (let lost = 0; lost < 3; lost++) await ask({ holding: held });
    clock.advance(2 * DAY);
    expect(await outcome({ holding: discarded })).toBe(LAPSED);
    expect(await outcome({ holding: held })).toBe('issued');
  });

  test('a machine that was off for a whole rotation renews, though its delegated issuer has expired too', async () => {
    const ca = await caWith({}, { authority: { mode: 'self-signed', signing: 'delegated' } });
    const holding = await ca.enrol(WEB);
    await rotateFully(ca);
    ca.clock.advance(DAY);
    expect(holding.chain[1].notAfter).toBeLessThan(ca.clock());
    const { roots } = await ca.ask({ holding });
    expect(roots.map(({ caId }) => caId)).not.toContain(holding.roots[0].caId);
  });

  test("a retired root's stolen key cannot make a certificate that renews", async () => {
    const ca = await caWith({ ids: [API] });
    const [{ serial }] = (await ca.enrol(WEB)).chain;
    const sign = leafSigner(ca.authority.view().issuer.signers[0]);
    await rotateFully(ca);
    const csr = readCsr(await createCsr(localSigner(await generateKey('P-256'))));
    const validity = { notBefore: ca.clock() - HOUR, notAfter: ca.clock() + HOUR };
    for (const id of [WEB, API]) {
      const forged = parseCertificate(await sign({ serial, id, hosts: [], csr, ...validity }));
      expect(await ca.outcome({ holding: { chain: [forged] } })).toBe(LAPSED);
    }
  });
});

test('after an emergency rotation nothing under the old root renews', async () => {
  const { enrol, outcome, core, authority } = await caWith();
  const holding = await enrol(WEB);
  await core.rotation.emergency((await requireRecord(core)).epoch, { keepNew: false });
  await authority.followRecord();
  expect(await outcome({ holding })).toBe(INVALID);
});

test('over TLS, the handshake with an expired certificate is the proof of its key', async () => {
  const authority = { mode: 'self-signed', signing: 'delegated' };
  const { core, enrol } = await caWith({}, { authority });
  const svid = await enrol(WEB, { ttl: 1000 });
  const ca = await startEmbedded({ dataDir: core.config.dataDir, authority });
  await expect.poll(() => Date.now() > svid.chain[0].notAfter + 1000).toBe(true);
  expect((await ca.request({ identity: identityOf(svid) })).id).toBe(WEB);
  await expect(ca.request({})).rejects.toMatchObject({ reason: 'credential_missing' });
});
