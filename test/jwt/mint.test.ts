import { decodeJwt } from 'jose';
import { expect, test } from 'vitest';
import { enroll } from '../../src/agent/identity/enroll.js';
import { loadConfig } from '../../src/config/load.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { revoke } from '../../src/revocation/revocations.js';
import { MINUTE } from '../../src/runtime/time.js';
import { startAgentCa } from '../support/agent.js';
import { API, staticTokens, WEB } from '../support/castellan.js';
import { castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { JWT, kidOf, mint, verifyAt } from '../support/jwt-svids.js';

test('by default nothing is minted or published, and no key is made', async () => {
  const { server, core } = await startAgentCa();
  await expect(mint(server)).rejects.toMatchObject({ kind: 'denied', reason: 'jwt_disabled' });
  expect((await server.get('/jwks.json')).status).toBe(404);
  expect(await core.keys.list()).toHaveLength(1);
});

test.each([
  ['P-256', 'ES256'],
  ['P-384', 'ES384'],
  ['RSA-2048', 'RS256'],
])('a %s key signs an %s JWT-SVID that jose verifies by discovery, and that is audited', async (keyType, alg) => {
  const ca = await startEmbedded({ jwt: { ...JWT, keyType } });
  const token = await mint(ca, { audiences: ['vault', 'queue', 'vault'] });
  const { payload, protectedHeader } = await verifyAt(ca, token);
  const { iat, jti } = payload;
  expect(protectedHeader).toEqual({ alg, kid: expect.stringMatching(/^castellan-\w{32}$/), typ: 'JWT' });
  expect(payload).toEqual({ iss: JWT.issuer, sub: WEB, aud: ['vault', 'queue'], iat, exp: iat + 300, jti });
  expect(JSON.parse(await ca.text('/.well-known/openid-configuration'))).toMatchObject({
    issuer: JWT.issuer,
    jwks_uri: `${JWT.issuer}/jwks.json`,
  });

  const lines = ca.audited('jwt-issued');
  expect(lines).toMatchObject([
    { requestId: jti, id: WEB, verifier: 'static-token', audiences: ['vault', 'queue'], kid: kidOf(token) },
  ]);
  expect(JSON.stringify(lines)).not.toContain(token.split('.')[2]);
  expect(await ca.metric('castellan_jwt_requests_total{result="issued"}')).toBe(1);
});

test('the first rule that matches decides the audiences and the longest lifetime', async () => {
  const rules = [
    { id: API, audiences: [] },
    { id: 'spiffe://cluster.local/ns/demo/**', audiences: ['vault'], ttl: '10m' },
  ];
  const ca = await startEmbedded({ jwt: { rules } });
  const lifetime = async (ttl) => {
    const { iat, exp } = decodeJwt(await mint(ca, { ttl }));
    return exp - iat;
  };
  expect([await lifetime(undefined), await lifetime(MINUTE), await lifetime(1e15)]).toEqual([600, 60, 600]);
  expect(decodeJwt(await mint(ca))).not.toHaveProperty('iss');

  const refused = [
    [{ token: 'api-token' }, 'audience_denied'],
    [{ audiences: ['vault', 'queue'] }, 'audience_denied'],
    [{ audiences: ['Vault'] }, 'audience_denied'],
    [{ audiences: [] }, 'audience_invalid'],
    [{ audiences: [''] }, 'audience_invalid'],
    [{ audiences: Array(17).fill('vault') }, 'audience_invalid'],
    [{ token: undefined }, 'credential_missing'],
  ];
  for (const [call, reason] of refused) await expect(mint(ca, call)).rejects.toMatchObject({ reason });
  expect(ca.audited('jwt-refused').map(({ reason }) => reason)).toEqual(refused.map(([, reason]) => reason));
});

test("no verifier or rule gets a caller the CA's own ID", async () => {
  const caller = { id: 'spiffe://cluster.local/castellan/server', principal: 'own', attributes: {} };
  const jwt = { rules: [{ id: 'spiffe://cluster.local/**', audiences: ['vault'] }] };
  const ca = await startEmbedded({ jwt }, { verifiers: [{ type: 'own', verify: async () => caller }] });
  await expect(mint(ca)).rejects.toMatchObject({ reason: 'identity_reserved' });
});

test('an enrolled machine gets one by its certificate until it is revoked, and a join token gets none', async () => {
  const ca = await startAgentCa({ jwt: JWT });
  const token = await ca.token();
  await expect(mint(ca.server, { token })).rejects.toMatchObject({ reason: 'enrolment_only' });
  const { key, chain } = await ca.server.request({ token });
  const identity = { key: writePrivateKey(key), chain: writeCertificates(chain) };
  expect(decodeJwt(await mint(ca.server, { identity })).sub).toBe(WEB);

  await revoke(ca.core.store, { by: 'id', target: WEB, revokedAt: Date.now() });
  await ca.server.tick();
  for (const call of [{ identity }, {}])
    await expect(mint(ca.server, call)).rejects.toMatchObject({ reason: 'revoked' });
});

test('an OIDC verifier that is pointed at the CA takes none of its tokens, though another trust domain may', async () => {
  const first = await startEmbedded({ jwt: JWT });
  const oidc = (trustDomain: string) => ({
    type: 'oidc',
    issuer: JWT.issuer,
    jwksUri: `http://${first.httpAddress}/jwks.json`,
    audiences: ['vault'],
    subjects: ['spiffe://*'],
    id: `spiffe://${trustDomain}/ns/demo/sa/web`,
  });
  const token = await mint(first);
  const same = await startEmbedded({ jwt: JWT, verifiers: [staticTokens(), oidc('cluster.local')] });
  await expect(same.request({ token })).rejects.toMatchObject({ reason: 'token_not_exchangeable' });
  await expect(mint(same, { token })).rejects.toMatchObject({ reason: 'token_not_exchangeable' });

  const other = await startEmbedded({ trustDomain: 'other.example', verifiers: [oidc('other.example')] });
  expect((await other.request({ token })).id).toBe('spiffe://other.example/ns/demo/sa/web');
});

test('`jwt mint` prints a token, or the refusal', async () => {
  const [ca, directory] = [await startAgentCa({ jwt: JWT }), scratch()];
  await enroll({ server: ca.address, token: await ca.token(), directory });
  const command = ['jwt', 'mint', '--server', ca.address, '--identity', directory, '--audience'];
  const { stdout } = await castellan([...command, 'vault', '--ttl', '1m']);
  const { payload } = await verifyAt(ca.server, stdout.trim());
  expect(payload).toMatchObject({ sub: WEB, exp: payload.iat + 60 });
  expect(await castellan([...command, 'mail'])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`jwt.rules does not give ${WEB} the audience "mail"`),
  });
  expect(await castellan(['jwt', 'mint', '--audience', 'vault'])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('give --server and --identity'),
  });
});

test.each([
  [{ rules: [{ id: 'spiffe://other.example/a', audiences: ['a'] }] }, 'must be in trust domain cluster.local'],
  [{ rules: [{ id: WEB, audiences: ['*'] }] }, 'is compared exactly'],
  [{ rules: [{ id: WEB, audiences: ['a'], ttl: '2h' }] }, 'must be at most 1h'],
  [{ issuer: 'http://ca.example.org' }, 'must use https://'],
  [{ issuer: 'https://ca.example.org/oidc' }, 'must have no path'],
])('the settings %j are refused', (jwt, message) => {
  expect(() => loadConfig({ jwt })).toThrow(message);
});
