import { createHmac } from 'node:crypto';
import { beforeAll, expect, test } from 'vitest';
import { credentialFor, credentialSettings } from '../../src/client/credentials/credential.js';
import { generateKey } from '../../src/pki/signer.js';
import { DAY, HOUR, MINUTE } from '../../src/runtime/time.js';
import { movableClock } from '../support/embedded.js';
import { GCP_ID, startGcp } from '../support/gcp.js';
import { encodeJson, jwtKey } from '../support/jwt-issuer.js';
import { openTestCa } from '../support/pipeline.js';

const clock = movableClock();
let gcp: Awaited<ReturnType<typeof startGcp>>;
let ca: Awaited<ReturnType<typeof openTestCa>>;
const caWith = (more = {}) =>
  openTestCa({ verifiers: [{ ...gcp.verifier, ...more }, { type: 'client-certificate' }] }, clock);

beforeAll(async () => {
  gcp = await startGcp(clock);
  ca = await caWith();
});

test('an instance enrols with the token from its metadata server, and renews by certificate', async () => {
  const key = await generateKey('P-256');
  const svid = await ca.ask({ key, ...(await credentialFor(credentialSettings.parse(gcp.credential), key)) });
  expect(svid.id).toBe(GCP_ID);
  expect((await ca.ask({ holding: svid })).id).toBe(GCP_ID);
});

test("a token serves for several keys, as Istio's agent needs", async () => {
  const token = gcp.token();
  expect(await Promise.all([1, 2, 3].map(() => ca.outcome({ token })))).toEqual(['issued', 'issued', 'issued']);
});

test('with bindFirstKey, a replayed token is refused and a retry is not', async () => {
  const { ask, outcome } = await caWith({ bindFirstKey: true });
  const token = gcp.token();
  const svid = await ask({ token });
  expect(await outcome({ token })).toBe('unauthenticated already_enrolled');
  expect(await outcome({ token, key: svid.key })).toBe('issued');
  expect(await outcome({ token, holding: svid })).toBe('issued');
});

const INVALID = 'unauthenticated token_invalid';
function signedWithPublicKeyAsSecret() {
  const signed = `${encodeJson({ alg: 'HS256', kid: gcp.google.key.kid })}.${encodeJson(gcp.claims())}`;
  return `${signed}.${createHmac('sha256', JSON.stringify(gcp.google.key.jwk)).update(signed).digest('base64url')}`;
}

test.each([
  [
    "signed by another key under Google's key ID",
    () => jwtKey('RS256', gcp.google.key.kid).sign(gcp.claims()),
    INVALID,
  ],
  ['that brings its own key', (key = jwtKey()) => key.sign(gcp.claims(), { jwk: key.jwk }), INVALID],
  ['with no signature', () => `${encodeJson({ alg: 'none' })}.${encodeJson(gcp.claims())}.`, INVALID],
  ['signed with the public key as an HMAC secret', signedWithPublicKeyAsSecret, INVALID],
  ['that has expired', () => gcp.token({ exp: clock() / 1000 - 120 }), 'unauthenticated token_expired'],
  ['that never expires', () => gcp.token({ exp: undefined }), INVALID],
  ['for another audience', () => gcp.token({ aud: 'https://vault.example' }), 'unauthenticated audience_mismatch'],
  ['of a service account but no instance', () => gcp.token({ google: undefined }), INVALID],
  ['from another project', () => gcp.token({}, { project_id: 'shop-prod-2' }), 'denied not_allowed'],
  ['of another issuer', () => gcp.token({ iss: 'https://example.org' }), 'unauthenticated credential_unknown'],
  ['whose values would add a path segment', () => gcp.token({}, { instance_id: '1/admin' }), 'denied identity_invalid'],
  ['whose values would climb the path', () => gcp.token({}, { instance_id: '..' }), 'denied identity_invalid'],
])('a token %s is refused', async (_what, token, outcome) => {
  expect(await ca.outcome({ token: token() })).toBe(outcome);
});

test('a service account counts only if it is verified and listed', async () => {
  const { outcome } = await caWith({ serviceAccounts: ['Web@shop-prod.iam.gserviceaccount.com'] });
  expect(await outcome({ token: gcp.token() })).toBe('issued');
  expect(await outcome({ token: gcp.token({ email_verified: false }) })).toBe('denied not_allowed');
  expect(await outcome({ token: gcp.token({ email: 'db@shop-prod.iam.gserviceaccount.com' }) })).toBe(
    'denied not_allowed',
  );
});

test("another project's service account does not pass for one of the same name", async () => {
  const { ask, outcome } = await caWith({ id: 'spiffe://cluster.local/ns/vms/sa/{serviceAccount}' });
  expect((await ask({ token: gcp.token() })).id).toBe('spiffe://cluster.local/ns/vms/sa/web');
  expect(await outcome({ token: gcp.token({ email: 'web@other.iam.gserviceaccount.com' }) })).toBe(
    'denied identity_invalid',
  );
});

test.each([
  [{ projects: [] }, /projects/],
  [{ projects: [739419398126] }, /project ID, not its number/],
  [{ id: 'spiffe://cluster.local/{projct}' }, /no attribute \{projct\}; use project/],
  [{ id: 'spiffe://{project}/vm' }, /must begin with spiffe:\/\/cluster.local\//],
  [{ id: 'spiffe://cluster.local{project}/vm' }, /must begin with/],
  [{ id: 'spiffe://cluster.local/{project}-{instanceName}' }, /read the same/],
  [{ jwksUri: 'http://keys.invalid/certs' }, /must use https/],
])('the settings %j are refused', async (more, message) => {
  await expect(caWith(more)).rejects.toThrow(message);
});

test('the last good keys outlast an outage, for a day', async () => {
  const { outcome, core } = await caWith();
  expect(await outcome({ token: gcp.token() })).toBe('issued');
  for (const outage of [{ status: 503 }, { body: { keys: [] } }, { body: '<html>' }]) {
    gcp.google.outage = outage;
    clock.advance(HOUR);
    expect(await outcome({ token: gcp.token() })).toBe('issued');
  }
  expect([...core.problems.current().keys()]).toEqual(['keys of https://accounts.google.com']);
  expect(await outcome({ token: jwtKey().sign(gcp.claims()) })).toBe('unavailable keys_unavailable');
  clock.advance(DAY);
  expect(await outcome({ token: gcp.token() })).toBe('unavailable keys_unavailable');
  gcp.google.outage = undefined;
  clock.advance(MINUTE);
  expect(await outcome({ token: gcp.token() })).toBe('issued');
  expect(core.problems.current().size).toBe(0);
});
