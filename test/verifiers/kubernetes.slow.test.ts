import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { explain } from '../../src/runtime/errors.js';
import { HOUR, SECOND } from '../../src/runtime/time.js';
import { kubernetesVerifierSettings } from '../../src/verifiers/kubernetes/settings.js';
import { readToken } from '../../src/verifiers/kubernetes/token.js';
import { kubernetesVerifier } from '../../src/verifiers/kubernetes/verifier.js';
import { type Exchange, ISSUER, startStandIn, tokenSigner } from '../support/api-server-stand-in.js';
import { WEB } from '../support/castellan.js';
import { openTestCore } from '../support/embedded.js';

// What a real API server does is in test/integration/kubernetes.

const tokenIn = ({ body }: Exchange): string => JSON.parse(body).spec.token;
const subjectOf = (exchange: Exchange) => readToken(tokenIn(exchange))?.subject;
const reject = ({ reply }: Exchange, error = 'invalid bearer token') => reply(201, { status: { error } });
function accept(exchange: Exchange, status: object = {}) {
  const user = { username: subjectOf(exchange), groups: ['system:serviceaccounts'] };
  exchange.reply(201, { status: { authenticated: true, audiences: ['istio-ca'], user, ...status } });
}
const times = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));

async function setUp(
  answer: (exchange: Exchange) => unknown = accept,
  { publishes = true, ...settings }: Record<string, unknown> = {},
) {
  const signer = tokenSigner();
  const keys = [signer.jwk];
  const reviews: Exchange[] = [];
  const { kubeconfig, seen } = await startStandIn((exchange) => {
    if (exchange.request.method === 'GET') return exchange.reply(publishes ? 200 : 403, { issuer: ISSUER, keys });
    reviews.push(exchange);
    answer(exchange);
  });
  const time = { now: Date.now() };
  const core = await openTestCore({ kubernetes: { kubeconfig, timeout: '1m' } }, { clock: () => time.now });
  const verifier = await kubernetesVerifier(kubernetesVerifierSettings.parse({ type: 'kubernetes', ...settings }), {
    ...core,
    trust: () => ({ roots: [], formerRoots: [] }),
  });
  onTestFinished(() => verifier.close?.());
  const verify = (token: string, from: object = {}) =>
    verifier.verify({ token, address: '192.0.2.1', header: () => undefined, certificates: () => [], ...from });
  /** The caller's ID, or the refusal's kind and reason. */
  const outcome = (...args: Parameters<typeof verify>) =>
    verify(...args).then(
      (caller) => caller?.id,
      ({ kind, reason }) => `${kind} ${reason}`,
    );
  return { signer, keys, reviews, seen, time, verify, outcome };
}

const INVALID = 'unauthenticated token_invalid';
const OUTAGE = 'unavailable kubernetes_unavailable';

describe('which tokens reach the API server', () => {
  test("other verifiers' credentials are left to them", async () => {
    const { signer, reviews, outcome } = await setUp();
    const others = [
      'web-token',
      'a.b.c',
      `${btoa('null')}.${btoa('null')}.c`.replaceAll('=', ''),
      signer.token('web', { iss: 'https://accounts.google.com', sub: '1234', 'kubernetes.io': undefined }),
      signer.token('web', { iss: 'https://oidc.example', 'kubernetes.io': undefined }),
      ...['demo', 'demo:web:admin', 'demo:web/../admin', ':web', 'demo:..'].map((name) =>
        signer.token('web', { sub: `system:serviceaccount:${name}` }),
      ),
    ];
    for (const token of others) expect(await outcome(token)).toBeUndefined();
    expect(reviews).toEqual([]);
  });

  test("another issuer's token, an expired one and one for another audience are refused without a review", async () => {
    const { signer, reviews, time, outcome, verify } = await setUp();
    expect(await outcome(tokenSigner().token('web', { iss: 'https://other.example' }))).toBe(INVALID);
    expect(await verify(signer.token('web', { aud: 'vault' })).catch(explain)).toContain(
      'expected one of ["istio-ca"], received ["vault"]',
    );
    const legacy = { iss: 'kubernetes/serviceaccount', aud: undefined, exp: undefined, 'kubernetes.io': undefined };
    expect(await outcome(signer.token('web', legacy))).toBe('unauthenticated audience_mismatch');
    time.now += 2 * HOUR;
    expect(await outcome(signer.token())).toBe('unauthenticated token_expired');
    expect(reviews).toEqual([]);
  });

  test('a new signing key is accepted at once', async () => {
    const { signer, keys, outcome } = await setUp();
    expect(await outcome(signer.token())).toBe(WEB);
    const next = tokenSigner();
    keys.push(next.jwk);
    expect(await outcome(next.token())).toBe(WEB);
  });

  test('a cluster that signs with a key it does not publish is still served', async () => {
    const { outcome } = await setUp();
    expect(await outcome(tokenSigner().token())).toBe(WEB);
  });

  test('a key that is not published yet is reviewed, though other tokens have verified', async () => {
    const { signer, reviews, outcome } = await setUp();
    expect([await outcome(signer.token()), await outcome(tokenSigner().token())]).toEqual([WEB, WEB]);
    expect(reviews).toHaveLength(2);
  });
});

describe('the answer to a review', () => {
  const groups = ['system:serviceaccounts'];
  const username = 'system:serviceaccount:demo:web';
  test.each([
    ['confirms no audience', { audiences: undefined }],
    ['confirms another audience', { audiences: ['vault'] }],
    ['is not marked authenticated', { authenticated: undefined }],
    ['carries an error', { error: 'no' }],
    ['names another account', { user: { username: 'system:serviceaccount:demo:admin', groups } }],
    ['names a user who is no service account', { user: { username, groups: ['system:authenticated'] } }],
    ['names another pod', { user: { username, groups, extra: { 'authentication.kubernetes.io/pod-name': ['x'] } } }],
  ])('is a rejection if it %s', async (_, status) => {
    const { signer, reviews, outcome } = await setUp((exchange) => accept(exchange, status));
    expect(await outcome(signer.token())).toBe(INVALID);
    expect(reviews.map(({ body }) => JSON.parse(body).spec.audiences)).toEqual([['istio-ca']]);
  });

  test.each([
    ['429', 3, ({ reply }: Exchange) => reply(429, {})],
    ['503', 3, ({ reply }: Exchange) => reply(503, {})],
    ['a broken connection', 3, ({ response }: Exchange) => response.destroy()],
    ['a fault in etcd', 3, (exchange: Exchange) => reject(exchange, '[invalid bearer token, etcdserver: no leader]')],
    ['403, for want of RBAC', 1, ({ reply }: Exchange) => reply(403, {})],
  ])('is an outage if it is %s, after %i tries, and is not held against the token', async (_, tries, fault) => {
    let answer: (exchange: Exchange) => unknown = fault;
    const { signer, reviews, outcome } = await setUp((exchange) => answer(exchange));
    const token = signer.token();
    expect([await outcome(token), reviews.length]).toEqual([OUTAGE, tries]);
    answer = accept;
    expect(await outcome(token)).toBe(WEB);
  });

  test('is waited for through a brief fault', async () => {
    let faults = 2;
    const { signer, outcome } = await setUp((exchange) => (faults-- > 0 ? exchange.reply(500, {}) : accept(exchange)));
    expect(await outcome(signer.token())).toBe(WEB);
  });

  test("is no outage because of a pod's name, and never puts the token in the log", async () => {
    const { signer, verify } = await setUp((exchange) =>
      reject(exchange, `pods "timeout" not found: ${tokenIn(exchange)}`),
    );
    const token = signer.token();
    const refusal = await verify(token).catch((error) => error);
    expect(refusal.kind).toBe('unauthenticated');
    expect(explain(refusal)).not.toContain(token);
  });
});

describe('under load', () => {
  test('identical reviews in flight are merged, but an acceptance is not kept', async () => {
    const { signer, reviews, outcome } = await setUp();
    const token = signer.token();
    expect(await Promise.all(times(50, () => outcome(token)))).toEqual(times(50, () => WEB));
    expect(reviews).toHaveLength(1);
    await outcome(token);
    expect(reviews).toHaveLength(2);
  });

  test('reviews share a bounded number of connections, and the queue is bounded too', async () => {
    const { signer, seen, outcome } = await setUp(accept, { concurrency: 4, queue: 96 });
    const outcomes = await Promise.all(times(110, () => outcome(signer.token())));
    expect(outcomes).toEqual([...times(100, () => WEB), ...times(10, () => 'overloaded queue_full')]);
    expect(seen.connections).toBeLessThanOrEqual(4);
  });

  test('a review is dropped from the queue only once all of its callers have gone', async () => {
    const { signer, reviews, outcome } = await setUp(accept, { concurrency: 1 });
    const [first, abandoned, shared] = [signer.token(), signer.token(), signer.token()];
    const leaves = { cancelled: () => reviews.length > 0 };
    await Promise.all([outcome(first), outcome(abandoned, leaves), outcome(shared, leaves), outcome(shared)]);
    expect(reviews.map(tokenIn)).toEqual([first, shared]);
  });

  test('a review that has waited half a minute is not sent', async () => {
    const { signer, reviews, outcome } = await setUp(() => {}, { concurrency: 1 });
    const outcomes = Promise.all(times(2, () => outcome(signer.token())));
    await expect.poll(() => reviews.length).toBe(1);
    const now = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 30 * SECOND);
    onTestFinished(() => now.mockRestore());
    accept(reviews[0]);
    expect(await outcomes).toEqual([WEB, 'overloaded queue_timeout']);
  });

  test("one account's backlog does not hold up another account", async () => {
    const { signer, reviews, outcome } = await setUp(accept, { concurrency: 1 });
    await Promise.all([...times(100, () => outcome(signer.token('batch'))), outcome(signer.token())]);
    expect(reviews.findIndex((review) => subjectOf(review)?.endsWith(':web'))).toBe(2);
  });

  test('a flood of forged tokens causes no review, and a good caller at the same address is served', async () => {
    const { signer, reviews, outcome } = await setUp();
    await outcome(signer.token());
    const forger = tokenSigner(signer.kid);
    const flood = times(1000, () => outcome(forger.token()));
    expect(await outcome(signer.token())).toBe(WEB);
    expect(new Set(await Promise.all(flood))).toEqual(new Set([INVALID]));
    expect(reviews).toHaveLength(2);
  });

  test("a flood under unpublished keys gets only its address's budget of reviews, and verified tokens pass it", async () => {
    const answer = (exchange: Exchange) =>
      subjectOf(exchange)?.endsWith(':web') ? accept(exchange) : reject(exchange);
    const { signer, reviews, outcome } = await setUp(answer, { concurrency: 1 });
    await outcome(signer.token());
    const forger = tokenSigner();
    const flood = await Promise.all(times(200, () => outcome(forger.token('intruder'))));
    expect(new Set(flood)).toEqual(new Set([INVALID, 'overloaded too_many_failures']));
    expect(reviews).toHaveLength(21);
    expect(await outcome(signer.token())).toBe(WEB);
  });

  test('a revoked token is reviewed once in ten seconds, however its signature is spelt', async () => {
    const { signer, reviews, time, outcome } = await setUp(reject);
    const token = signer.token();
    // The last character of 64 bytes in base64 has four bits to spare.
    const respelt = token.slice(0, -1) + String.fromCharCode(token.charCodeAt(token.length - 1) + 1);
    for (const each of [token, token, respelt]) expect(await outcome(each)).toBe(INVALID);
    expect(reviews).toHaveLength(1);
    time.now += 10 * SECOND;
    await outcome(token);
    expect(reviews).toHaveLength(2);
  });

  test('with no keys to check against, a flood uses only its own share of the queue and its own budget', async () => {
    const answer = (exchange: Exchange) =>
      subjectOf(exchange)?.endsWith(':web') ? accept(exchange) : reject(exchange);
    const { signer, reviews, time, outcome } = await setUp(answer, { publishes: false, concurrency: 1 });
    const flood = times(1000, () => outcome(signer.token('intruder')));
    expect(await outcome(signer.token(), { address: '192.0.2.2' })).toBe(WEB);
    expect(new Set(await Promise.all(flood))).toEqual(new Set([INVALID, 'overloaded too_many_failures']));
    expect(reviews).toHaveLength(21);
    expect(subjectOf(reviews[2])).toMatch(/:web$/);
    time.now += 10 * SECOND;
    expect(await outcome(signer.token())).toBe(WEB);
  });
});

test.each([
  [{ trustedNodeAccounts: ['istio-system/ztunnel,kube-system/ztunnel'] }, 'must be one NAMESPACE/ACCOUNT'],
  [{ namespaces: [] }, 'would admit nobody'],
  [{ clusters: [{ id: 'east' }] }, 'needs a kubeconfig, or remoteSecrets'],
  [{ clusters: [{ id: 'east', aliases: ['Kubernetes'], kubeconfig: 'east' }] }, 'already names another cluster'],
])('the settings %j are refused', (settings, message) => {
  const { error } = kubernetesVerifierSettings.safeParse({ type: 'kubernetes', ...settings });
  expect(error?.issues[0].message).toContain(message);
});

describe('Retry-After', () => {
  const throttle = ({ response }: Exchange, seconds: number) =>
    response.writeHead(429, { 'retry-after': seconds }).end('{}');

  test('is waited out before a review is tried again', async () => {
    const moments: number[] = [];
    const { signer, outcome } = await setUp((exchange) =>
      moments.push(performance.now()) === 1 ? throttle(exchange, 1) : accept(exchange),
    );
    expect(await outcome(signer.token())).toBe(WEB);
    expect(moments[1] - moments[0]).toBeGreaterThan(1000);
  });

  test('past the deadline is an outage at once', async () => {
    const { signer, outcome, reviews } = await setUp((exchange) => throttle(exchange, 45));
    expect([await outcome(signer.token()), reviews.length]).toEqual([OUTAGE, 1]);
  });
});
