import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { check } from '../../src/app/check.js';
import { lineageOfSerial } from '../../src/pki/serial.js';
import { MINUTE } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { jwtKey, startIssuer } from '../support/jwt-issuer.js';
import { openssl } from '../support/openssl.js';
import { openTestCa } from '../support/pipeline.js';

const POD = { sub: 'system:serviceaccount:demo:web', aud: ['istio-ca'] };

async function setUp(more = {}, tls?) {
  // A clock that stands still, so that the pause between fetches cannot run out by itself.
  let now = Date.now();
  const clock = Object.assign(() => now, {
    advance(by) {
      now += by;
    },
  });
  const issuer = await startIssuer({ clock, tls });
  const verifier = {
    type: 'oidc',
    issuer: issuer.origin,
    audiences: ['istio-ca'],
    subjects: ['system:serviceaccount:demo:*'],
    ...more,
  };
  return { issuer, ...(await openTestCa({ verifiers: [verifier, { type: 'client-certificate' }] }, clock)) };
}

test("a service account's token gets Istio's ID, and its certificate does not renew itself", async () => {
  const { issuer, ask, outcome } = await setUp();
  const svid = await ask({ token: issuer.token(POD) });
  expect(svid.id).toBe(WEB);
  expect(await outcome({ holding: svid })).toBe('unauthenticated not_enrolled');
});

test('with enroll, the certificate renews beside the expired token', async () => {
  const { issuer, ask, outcome, clock } = await setUp({ enroll: true });
  const token = issuer.token(POD);
  const holding = await ask({ token });
  clock.advance(62 * MINUTE);
  expect(await outcome({ token })).toBe('unauthenticated token_expired');
  expect(await outcome({ token, holding })).toBe('issued');
});

test('an issuer that is not a URL works with jwksUri, as in a JWT_RULE', async () => {
  const keys = await startIssuer();
  const { outcome } = await setUp({ issuer: 'test', jwksUri: keys.discovery.jwks_uri });
  expect(await outcome({ token: keys.token({ ...POD, iss: 'test' }) })).toBe('issued');
  await expect(setUp({ issuer: 'test' })).rejects.toThrow(/or else set jwksUri/);
});

test('forged, early, misdirected and unlisted tokens are refused', async () => {
  const { issuer, outcome, audit, clock } = await setUp();
  const withClaims = (more) => outcome({ token: issuer.token({ ...POD, ...more }) });
  expect(await outcome({ token: jwtKey('ES256', issuer.key.kid).sign(issuer.claims(POD)) })).toBe(
    'unauthenticated token_invalid',
  );
  expect(await withClaims({ nbf: clock() / 1000 + 600 })).toBe('unauthenticated token_invalid');
  expect(await withClaims({ sub: 7 })).toBe('unauthenticated token_invalid');
  expect(await withClaims({ sub: 'system:serviceaccount:demo2:web' })).toBe('denied not_allowed');
  expect(await withClaims({ sub: 'system:serviceaccount:demo:web:x' })).toBe('denied identity_invalid');
  const posing = { sub: 'system:serviceaccount:demo:', namespace: 'istio-system', serviceAccount: 'istiod' };
  expect(await withClaims(posing)).toBe('denied identity_invalid');
  expect(await withClaims({ sub: 'system:serviceaccount:demo:a/b' })).toBe('denied identity_invalid');
  expect(await withClaims({ aud: undefined })).toBe('unauthenticated audience_mismatch');
  expect(await withClaims({ aud: ['vault'] })).toBe('unauthenticated audience_mismatch');
  expect((await audit()).at(-1).cause).toBe('expected one of ["istio-ca"], received ["vault"]');
});

test('claims make the ID and narrow the allowlist', async () => {
  const { issuer, ask, outcome } = await setUp({
    subjects: ['repo:*'],
    claims: { repository_owner: ['shop'] },
    id: 'spiffe://cluster.local/ci/{environment}',
  });
  const token = (more) =>
    issuer.token({ aud: 'istio-ca', sub: 'repo:shop/web', repository_owner: 'shop', environment: 'prod', ...more });
  expect((await ask({ token: token({}) })).id).toBe('spiffe://cluster.local/ci/prod');
  expect(await outcome({ token: token({ repository_owner: 'other' }) })).toBe('denied not_allowed');
  expect(await outcome({ token: token({ repository_owner: undefined }) })).toBe('denied not_allowed');
  expect(await outcome({ token: token({ environment: undefined }) })).toBe('denied identity_invalid');
});

test.each([
  [{ groups: ['mesh'] }, { groups: ['dev', 'mesh'] }, { groups: ['dev', ['mesh'], { mesh: true }] }],
  [{ email_verified: ['true'] }, { email_verified: true }, { email_verified: false }],
  [{ email_verified: [true] }, { email_verified: 'true' }, { email_verified: 1 }],
  [{ runner: ['7'] }, { runner: 7 }, { runner: 70 }],
  [{ runner: [7] }, { runner: [6, 7] }, { runner: [] }],
  [{ runner: ['9007199254740992'] }, { runner: '9007199254740992' }, { runner: 2 ** 53 }],
  [{ team: ['null'] }, { team: 'null' }, { team: null }],
  [{ namespace: ['demo'] }, { namespace: 'other' }, { sub: 'system:serviceaccount:other:web', namespace: ['demo'] }],
])('the condition %j is met by %j, and not by %j', async (claims, meets, fails) => {
  const { issuer, outcome } = await setUp({ claims, subjects: ['system:serviceaccount:*'] });
  expect(await outcome({ token: issuer.token({ ...POD, ...meets }) })).toBe('issued');
  expect(await outcome({ token: issuer.token({ ...POD, ...fails }) })).toBe('denied not_allowed');
});

test("a replayed token stays in its pod's lineage, and another pod has its own", async () => {
  const { issuer, ask } = await setUp();
  async function lineageOf(uid) {
    const { chain } = await ask({ token: issuer.token({ ...POD, 'kubernetes.io': { pod: { uid } } }) });
    return lineageOfSerial(chain[0].serial);
  }
  expect(await lineageOf('a')).toBe(await lineageOf('a'));
  expect(await lineageOf('a')).not.toBe(await lineageOf('b'));
});

test('a new key is taken up, a withdrawn one is dropped, and unknown ones do not flood the issuer', async () => {
  const { issuer, outcome, clock } = await setUp();
  const next = jwtKey();
  await Promise.all(Array.from({ length: 20 }, () => outcome({ token: jwtKey().sign(issuer.claims(POD)) })));
  expect(await outcome({ token: next.sign(issuer.claims(POD)) })).toBe('unauthenticated token_invalid');
  expect(issuer.requests.filter(({ pathname }) => pathname === '/keys')).toHaveLength(1);

  issuer.keys.push(next);
  clock.advance(5000);
  expect(await outcome({ token: next.sign(issuer.claims(POD)) })).toBe('issued');
  expect(await outcome({ token: next.sign(issuer.claims(POD), { kid: undefined }) })).toBe('issued');
  expect(await outcome({ token: jwtKey().sign(issuer.claims(POD), { kid: undefined }) })).toBe(
    'unauthenticated token_invalid',
  );

  issuer.keys.shift();
  clock.advance(10 * MINUTE);
  expect(await outcome({ token: issuer.token(POD) })).toBe('unauthenticated token_invalid');
});

test.each([
  [{ issuer: 'https://other.invalid' }, /it is for the issuer/],
  [{ jwks_uri: 'http://keys.invalid/' }, /must use https/],
])('a discovery page that says %j is not followed', async (says, message) => {
  const { issuer, outcome, core } = await setUp();
  Object.assign(issuer.discovery, says);
  expect(await outcome({ token: issuer.token(POD) })).toBe('unavailable keys_unavailable');
  expect(await check(core)).toContainEqual({
    name: 'verifier oidc',
    result: 'failed',
    detail: expect.stringMatching(message),
  });
});

test('an issuer under a private CA is believed only with caFile', async () => {
  const cwd = scratch();
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=issuer -keyout key -out cert';
  openssl([...request.split(' '), '-addext', 'subjectAltName=IP:127.0.0.1'], { cwd });
  const tls = { key: readFileSync(join(cwd, 'key'), 'utf8'), cert: readFileSync(join(cwd, 'cert'), 'utf8') };
  for (const [more, expected] of [
    [{}, 'unavailable keys_unavailable'],
    [{ caFile: join(cwd, 'cert') }, 'issued'],
  ]) {
    const { issuer, outcome } = await setUp(more, tls);
    expect(await outcome({ token: issuer.token(POD) })).toBe(expected);
  }
});
