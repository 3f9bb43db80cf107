import { createHmac } from 'node:crypto';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { credentials, Metadata, status } from '@grpc/grpc-js';
import { decodeJwt } from 'jose';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { rotateJwtKey } from '../../src/admin/jwt.js';
import { enroll } from '../../src/agent/identity/enroll.js';
import { followJwtBundles } from '../../src/agent/jwt/bundles.js';
import { validateJwtSvid } from '../../src/agent/jwt/validate.js';
import { SpiffeWorkloadAPIClient } from '../../src/generated/spiffe/workload.js';
import { signJwt } from '../../src/pki/jwt-key.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { revoke } from '../../src/revocation/revocations.js';
import { MINUTE, SECOND } from '../../src/runtime/time.js';
import { openWorkloadApi, startAgentCa, startSteppedAgent } from '../support/agent.js';
import { API, WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock, testContext } from '../support/embedded.js';
import { JWT, kidOf, mint, verifyAt } from '../support/jwt-svids.js';
import { testScheduler } from '../support/scheduler.js';

async function agentWith(settings) {
  const socket = join(scratch(), 'api');
  const agent = await startSteppedAgent({ ...settings, workloadApi: { socket } });
  await agent.svid();
  const client = new SpiffeWorkloadAPIClient(`unix:${socket}`, credentials.createInsecure());
  onTestFinished(() => client.close());
  const call = (method: string, request: object, headers: object = { 'workload.spiffe.io': 'true' }) =>
    promisify(client[method]).call(client, request, Metadata.fromHttp2Headers(headers));
  return {
    ...agent,
    call,
    fetch: async (audience = ['vault'], spiffeId = '') =>
      (await call('fetchJwtsvid', { audience, spiffeId })).svids[0].svid,
    validate: (svid: string, audience = 'vault') => call('validateJwtsvid', { svid, audience }),
    bundles: () => openWorkloadApi(socket, 'fetchJwtBundles'),
  };
}

async function setUp(settings: object = { jwt: JWT }) {
  const ca = await startAgentCa(settings);
  return { ca, agent: await agentWith(await ca.enrolling()) };
}

const kidsIn = ({ bundles }) => JSON.parse(bundles['spiffe://cluster.local']).keys.map(({ kid }) => kid);
const failure = (code: status, text: string) => ({ code, details: expect.stringContaining(text) });

test('a token is minted once for callers that ask together, reused for a minute, and refused after a revocation', async () => {
  const { ca, agent } = await setUp();
  const [token, ...others] = await Promise.all([agent.fetch(), agent.fetch(), agent.fetch(['vault'], WEB)]);
  expect((await verifyAt(ca.server, token)).payload.sub).toBe(WEB);
  expect([...others, await agent.fetch()]).toEqual([token, token, token]);
  expect(decodeJwt(await agent.fetch(['queue'])).aud).toEqual(['queue']);
  expect(ca.server.audited('jwt-issued')).toHaveLength(2);

  await revoke(ca.core.store, { by: 'id', target: WEB, revokedAt: Date.now() });
  await ca.server.tick();
  await agent.after(MINUTE);
  await expect(agent.fetch()).rejects.toMatchObject(failure(status.PERMISSION_DENIED, 'revoked'));
  await ca.server.stop();
  await expect(agent.fetch()).rejects.toMatchObject(failure(status.UNAVAILABLE, 'cannot be reached'));
});

test('while the CA is down, a token is served and validated until it expires', async () => {
  const { ca, agent } = await setUp();
  const token = await agent.fetch();
  await agent.validate(token);
  await ca.server.stop();
  await agent.after(3 * MINUTE);
  expect(await agent.fetch()).toBe(token);
  expect(await agent.validate(token)).toEqual({ spiffeId: WEB, claims: decodeJwt(token) });
  await agent.after(2 * MINUTE);
  await expect(agent.fetch()).rejects.toMatchObject(failure(status.UNAVAILABLE, 'cannot be reached'));
  await expect(agent.validate(token)).rejects.toMatchObject(failure(status.INVALID_ARGUMENT, '"exp"'));
});

test('bad requests get the status that the standard gives them', async () => {
  const { agent } = await setUp();
  const token = await agent.fetch();
  const cases = [
    [() => agent.fetch([]), status.INVALID_ARGUMENT, 'name an audience'],
    [() => agent.fetch(['']), status.INVALID_ARGUMENT, 'audience_invalid'],
    [() => agent.fetch(['mail']), status.PERMISSION_DENIED, 'audience_denied'],
    [() => agent.fetch(['vault'], API), status.PERMISSION_DENIED, `serves only ${WEB}`],
    [() => agent.call('fetchJwtsvid', { audience: ['vault'], spiffeId: '' }, {}), status.INVALID_ARGUMENT, 'header'],
    [() => agent.call('validateJwtsvid', { audience: 'vault', svid: token }, {}), status.INVALID_ARGUMENT, 'header'],
    [() => agent.validate(token, ''), status.INVALID_ARGUMENT, 'give both'],
    [() => agent.validate(token, 'queue'), status.INVALID_ARGUMENT, '"aud"'],
  ];
  for (const [call, code, text] of cases) await expect(call()).rejects.toMatchObject(failure(code, text));
});

test("the bundle stream follows a rotation, and an emergency's key is fetched when a token has it", async () => {
  const { ca, agent } = await setUp();
  const [stream, old] = [agent.bundles(), await mint(ca.server, { ttl: 5 * MINUTE })];
  expect(kidsIn(await stream.message(0))).toEqual([kidOf(old)]);
  const { next } = await rotateJwtKey(ca.core, {});
  await ca.server.tick();
  await agent.after(5 * MINUTE);
  expect(kidsIn(await stream.message(1))).toEqual([kidOf(old), next.kid]);

  const { signing } = await rotateJwtKey(ca.core, { emergency: true });
  ca.clock.advance(5 * MINUTE);
  await ca.server.tick();
  await agent.after(6 * SECOND);
  expect((await agent.validate(await mint(ca.server))).spiffeId).toBe(WEB);
  expect(kidsIn(await stream.message(2))).toEqual([signing]);
  await expect(agent.validate(old)).rejects.toMatchObject(failure(status.INVALID_ARGUMENT, 'not in the bundle'));
});

test('with JWT-SVIDs off there is an empty bundle and no token, and mounted files give neither', async () => {
  const { ca, agent } = await setUp({});
  expect(kidsIn(await agent.bundles().message(0))).toEqual([]);
  await expect(agent.fetch()).rejects.toMatchObject(failure(status.PERMISSION_DENIED, 'set jwt.rules'));

  const mounted = scratch();
  await enroll({ server: ca.address, token: await ca.token(), directory: mounted });
  await expect((await agentWith({ mounted })).fetch()).rejects.toMatchObject(failure(status.UNIMPLEMENTED, 'mounted'));
});

test('unknown key IDs make the agent ask the CA at most once in five seconds', async () => {
  const [clock, held] = [movableClock(), {}];
  const call = vi.fn(async () => ({ bundles: {}, refreshSeconds: 300 }));
  const context = {
    ...testContext(clock),
    repeat: testScheduler({ timers: false }),
    signal: new AbortController().signal,
  };
  const bundles = followJwtBundles({ call }, { get: () => held }, context);
  const flood = () => Promise.all(Array.from({ length: 50 }, (_, kid) => bundles.find('cluster.local', `${kid}`)));
  await flood().then(flood);
  expect(call).toHaveBeenCalledTimes(1);
  clock.advance(5 * SECOND);
  await flood().then(flood);
  expect(call).toHaveBeenCalledTimes(2);
});

describe('validation', async () => {
  const [ours, theirs] = [localSigner(await generateKey('P-256')), localSigner(await generateKey('P-256'))];
  const keys = { 'cluster.local/ours': ours, 'partner.example/theirs': theirs };
  const bundles = { find: async (domain, kid) => keys[`${domain}/${kid}`] };
  const claims = { sub: WEB, aud: 'vault', exp: Math.floor(Date.now() / SECOND) + 3600 };
  const validate = (token: string) => validateJwtSvid({ token, audience: 'vault' }, bundles, Date.now);
  const input = (header: object) =>
    [header, claims].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
  const withHmac = (text: string) =>
    `${text}.${createHmac('sha256', ours.publicKey.export({ type: 'spki', format: 'pem' }))
      .update(text)
      .digest('base64url')}`;

  test("accepts each trust domain's token under that domain's key", async () => {
    const partner = 'spiffe://partner.example/db';
    expect((await validate(await signJwt(claims, 'ours', ours))).id).toBe(WEB);
    expect((await validate(await signJwt({ ...claims, sub: partner }, 'theirs', theirs))).id).toBe(partner);
  });

  test.each([
    ["our ID under a partner's key", () => signJwt(claims, 'theirs', theirs), 'not in the bundle of cluster.local'],
    ["another key's signature", () => signJwt(claims, 'ours', theirs), 'signature verification failed'],
    ['no expiry', () => signJwt({ ...claims, exp: undefined }, 'ours', ours), 'missing required "exp"'],
    ['no audience', () => signJwt({ ...claims, aud: undefined }, 'ours', ours), 'missing required "aud"'],
    ['a subject that is no SPIFFE ID', () => signJwt({ ...claims, sub: 'web' }, 'ours', ours), 'not a SPIFFE ID'],
    ['no signature', () => `${input({ alg: 'none', kid: 'ours' })}.`, 'not allowed'],
    ['an HMAC by the public key', () => withHmac(input({ alg: 'HS256', kid: 'ours' })), 'not allowed'],
    ['another typ', () => `${input({ alg: 'ES256', kid: 'ours', typ: 'at+jwt' })}.AA`, 'neither JWT nor JOSE'],
    ['no kid', () => `${input({ alg: 'ES256' })}.AA`, 'needs a kid'],
    ['20 KB', () => 'a'.repeat(20_000), 'longer than 16384 bytes'],
  ])('refuses a token with %s', async (_name, token, message) => {
    await expect(validate(await token())).rejects.toMatchObject({
      reason: 'token_invalid',
      message: expect.stringContaining(message),
    });
  });
});
