import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { credentialFor, credentialSettings } from '../../src/client/credentials/credential.js';
import { generateKey } from '../../src/pki/signer.js';
import { MINUTE } from '../../src/runtime/time.js';
import { ACCOUNT, AWS_ROLE_ID, startSts } from '../support/aws-identity.js';
import { openTestCa } from '../support/pipeline.js';
import { startStandIn } from '../support/stand-in.js';

let sts: Awaited<ReturnType<typeof startSts>>;
const caWith = (more = {}) => openTestCa({ verifiers: [{ ...sts.verifier, ...more }, { type: 'client-certificate' }] });
const INVALID = 'unauthenticated token_invalid';

async function signed(more = {}, at = Date.now()) {
  const key = await generateKey('P-256');
  const { token = '' } = await credentialFor(credentialSettings.parse({ ...sts.credential, ...more }), key, () => at);
  return { key, token };
}

function withUrl({ key, token }, change: (url: string) => string) {
  const [prefix, hash, url] = token.split('.');
  return {
    key,
    token: [prefix, hash, Buffer.from(change(Buffer.from(url, 'base64url').toString())).toString('base64url')].join(
      '.',
    ),
  };
}

beforeEach(async () => {
  sts = await startSts();
  vi.stubEnv('AWS_PROFILE', undefined);
  vi.stubEnv('AWS_SESSION_TOKEN', undefined);
});
afterEach(() => void vi.unstubAllEnvs());

test('a role enrols with temporary credentials, and renews by certificate', async () => {
  sts.keys.test.sessionToken = 'IQoJ+b3/Jp==';
  vi.stubEnv('AWS_SESSION_TOKEN', 'IQoJ+b3/Jp==');
  const { ask } = await caWith();
  const svid = await ask(await signed());
  expect(svid.id).toBe(AWS_ROLE_ID);
  expect((await ask({ holding: svid })).id).toBe(AWS_ROLE_ID);
});

test('a captured token is of no use with another key', async () => {
  const { outcome } = await caWith();
  const [victim, thief] = [await signed(), await signed()];
  expect(await outcome({ token: victim.token, key: thief.key })).toBe('unauthenticated key_mismatch');
  const relabelled = victim.token.replace(victim.token.split('.')[1], thief.token.split('.')[1]);
  expect(await outcome({ token: relabelled, key: thief.key })).toBe(INVALID);
  expect(await outcome(victim)).toBe('issued');
});

test('a wrong secret or audience is refused, and the log has nothing of the request', async () => {
  const { outcome, audit } = await caWith();
  expect(await outcome(await signed({ audience: 'other.example' }))).toBe(INVALID);
  vi.stubEnv('AWS_SECRET_ACCESS_KEY', 'guess');
  expect(await outcome(await signed())).toBe(INVALID);
  const lines = await audit();
  expect(lines.at(-1).cause).toMatch(/status 403 \(SignatureDoesNotMatch\)$/);
  expect(JSON.stringify(lines)).not.toContain('X-Amz');
});

test('what is stale, or not exactly GetCallerIdentity at a listed endpoint, is refused without any call', async () => {
  const { outcome } = await caWith();
  const elsewhere = await startStandIn(() => ({}));
  const good = await signed();
  const changes: ((url: string) => string)[] = [
    (url) => url.replace(sts.origin, elsewhere.origin),
    (url) => url.replace(sts.origin, `${sts.origin}@${new URL(elsewhere.origin).host}`),
    (url) => url.replace('/?', '/other?'),
    (url) => url.replace('GetCallerIdentity', 'GetSessionToken'),
    (url) => `${url}&Action=GetSessionToken`,
    (url) => `${url}&action=GetSessionToken`,
    (url) => url.replace('%3Bx-castellan-key', ''),
    (url) => url.replace('Expires=900', 'Expires=901'),
    (url) => url.replace(/X-Amz-Date=\w+/, 'X-Amz-Date=today'),
    (url) => url.replace(/&X-Amz-Signature=\w+/, ''),
  ];
  for (const change of changes) expect(await outcome(withUrl(good, change)), String(change)).toBe(INVALID);
  expect(await outcome(await signed({}, Date.now() + 30 * MINUTE))).toBe(INVALID);
  expect(await outcome(await signed({}, Date.now() - 16 * MINUTE))).toBe('unauthenticated token_expired');
  expect(await outcome({ token: 'some-other-secret' })).toBe('unauthenticated credential_unknown');
  expect([...sts.requests, ...elsewhere.requests]).toEqual([]);
});

test('only listed roles and users are admitted', async () => {
  const { ask } = await caWith({
    principals: [`arn:aws:iam::${ACCOUNT}:role/apps/web`, `arn:aws:iam::${ACCOUNT}:user/*`],
  });
  const expected = {
    [`arn:aws:sts::${ACCOUNT}:assumed-role/web/i-1`]: AWS_ROLE_ID,
    [`arn:aws:iam::${ACCOUNT}:user/ops/deploy`]: `spiffe://cluster.local/aws/${ACCOUNT}/user/deploy`,
    [`arn:aws:iam::${ACCOUNT}:user/deploy@example.org`]: 'identity_invalid',
    [`arn:aws:sts::${ACCOUNT}:assumed-role/web2/web`]: 'not_allowed',
    'arn:aws:sts::210987654321:assumed-role/web/i-1': 'not_allowed',
    [`arn:aws-cn:sts::${ACCOUNT}:assumed-role/web/i-1`]: 'not_allowed',
    [`arn:aws:sts::${ACCOUNT}:federated-user/web`]: 'not_allowed',
    [`arn:aws:iam::${ACCOUNT}:root`]: 'not_allowed',
  };
  for (const [arn, result] of Object.entries(expected)) {
    sts.keys.test.arn = arn;
    expect(
      await ask(await signed()).then(
        ({ id }) => id,
        ({ reason }) => reason,
      ),
      arn,
    ).toBe(result);
  }
  await expect(caWith({ principals: [`arn:aws:iam::${ACCOUNT}:role/apps/*`] })).rejects.toThrow(
    /paths cannot be matched/,
  );
});

test("trouble at STS is an outage, not the caller's fault, and no redirect is followed", async () => {
  const { outcome } = await caWith();
  const elsewhere = await startStandIn(() => ({}));
  for (const outage of [
    { status: 503 },
    { status: 429 },
    { status: 403, body: '<html>Blocked by the proxy</html>' },
    { status: 400, body: { Error: { Code: 'Throttling' } } },
    { status: 302, headers: { location: elsewhere.origin } },
    { body: '<html>' },
    { body: 'x'.repeat(300_000) },
  ]) {
    sts.outage = outage;
    expect(await outcome(await signed())).toBe('unavailable sts_unavailable');
  }
  expect(elsewhere.requests).toEqual([]);
});

test('callers beyond those that STS keeps waiting are turned away at once', async () => {
  let release = () => {};
  const held = new Promise<void>((resolve) => {
    release = resolve;
  });
  const slow = await startStandIn(() => held.then(() => ({ status: 503 })));
  const { outcome } = await caWith({ endpoints: [slow.origin] });
  const request = await signed({ endpoint: slow.origin });
  const outcomes = Array.from({ length: 65 }, () => outcome(request));
  expect(await Promise.race(outcomes)).toBe('overloaded sts_busy');
  release();
  await Promise.all(outcomes);
  expect(await outcome(request)).toBe('unavailable sts_unavailable');
});
