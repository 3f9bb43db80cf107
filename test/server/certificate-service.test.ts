import { status } from '@grpc/grpc-js';
import { beforeAll, expect, test } from 'vitest';
import { Refusal } from '../../src/runtime/errors.js';
import { HOUR, MINUTE, SECOND } from '../../src/runtime/time.js';
import { API, WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { cacerts, makeCa, opensslVerify } from '../support/openssl.js';
import { certificateOf, craftCsr, keyOf, opensslCsr } from '../support/pki.js';
import { bearer, createCertificate, dial, unary } from '../support/wire.js';

const upper = makeCa({}, makeCa());
const signer = makeCa({}, upper);
const otherRoot = makeCa().root;
const now = Math.ceil(Date.now() / SECOND) * SECOND;

const fail = (error) => () => Promise.reject(error);
const callerOf = (id, more = {}) => ({ id, principal: 'test', attributes: {}, ...more });
/** Each token makes this verifier behave in one way. */
const BEHAVIOURS = {
  down: fail(new Error('connect ECONNREFUSED 10.9.8.7')),
  odd: fail(new Refusal('denied', 'odd reason\n', 'naïve \ud800 100%\r\nx: y')),
  broken: () => callerOf(WEB, { admit: fail(new TypeError('private detail')) }),
  nameless: () => callerOf(''),
  foreign: () => callerOf('spiffe://other.org/web'),
  server: () => callerOf('spiffe://cluster.local/castellan/server'),
};

let ca, session;
beforeAll(async () => {
  const directory = scratch({ ...cacerts(signer), 'root-cert.pem': (signer.root + otherRoot).trimEnd() });
  ca = await startEmbedded(
    { authority: { mode: 'intermediate', directory }, certificates: { defaultTtl: '1h', maxTtl: '2h' } },
    { clock: () => now, verifiers: [{ type: 'scripted', verify: async ({ token }) => BEHAVIOURS[token]?.() }] },
  );
  session = await dial(ca);
});

const leafFor = async (...args) => certificateOf((await createCertificate(session, ...args)).certChain[0]);

test('the reply is the leaf, each intermediate on its own, and all the roots together', async () => {
  const { code, certChain } = await createCertificate(session);
  expect(code).toBe(status.OK);
  expect(certChain).toEqual([certificateOf(certChain[0]).pem, signer.cert, upper.cert, signer.root + otherRoot]);
  expect(opensslVerify(certChain.slice(0, -1).join(''), certChain.at(-1))).toBe('OK');
});

test('names come from the caller, and nothing that the CSR asks for is granted', async () => {
  const wishes = [`subjectAltName=URI:${API},DNS:localhost`, 'basicConstraints=critical,CA:TRUE'];
  const csr = opensslCsr(keyOf('P-256'), ...wishes.flatMap((wish) => ['-addext', wish]));
  expect(await leafFor({ csr })).toMatchObject({ uris: [WEB], hosts: [], isCa: false, name: '(empty subject)' });
});

test.each([
  ['0', HOUR, 2 * MINUTE],
  ['-5', HOUR, 2 * MINUTE],
  ['100', 100 * SECOND, 10 * SECOND],
  ['86400', 2 * HOUR, 2 * MINUTE],
  ['9223372036854775807', 2 * HOUR, 2 * MINUTE],
])('asking for %s seconds gives %i ms, backdated by %i', async (validityDuration, lifetime, backdate) => {
  expect(await leafFor({ validityDuration })).toMatchObject({ notBefore: now - backdate, notAfter: now + lifetime });
});

test.each([
  [{ CertSigner: '' }],
  [{ ImpersonatedIdentity: '' }],
  [{ ImpersonatedIdentity: WEB }],
  [{ ImpersonatedIdentity: 7, Other: { nested: [null] } }],
])('metadata %j changes nothing', async (metadata) => {
  expect((await leafFor({ metadata })).uris).toEqual([WEB]);
});

test.each(['bearer web-token', 'Bearer   web-token'])('%j is a bearer token', async (authorization) => {
  expect((await leafFor({}, { authorization })).uris).toEqual([WEB]);
});

const forged = craftCsr({ signature: Buffer.from('3006020101020101', 'hex') });

test.each([
  ['no credential, though from loopback', {}, {}, 'UNAUTHENTICATED', 'credential_missing'],
  ['another scheme', {}, { authorization: 'Basic web-token' }, 'UNAUTHENTICATED', 'credential_missing'],
  ['an unknown token', {}, bearer('guess'), 'UNAUTHENTICATED', 'credential_unknown'],
  ['an unknown token and a bad CSR', { csr: 'junk' }, bearer('guess'), 'UNAUTHENTICATED', 'credential_unknown'],
  ['a token of 16 KiB', {}, bearer('a'.repeat(16_384)), 'UNAUTHENTICATED', 'credential_unknown'],
  ['a longer token', {}, bearer('a'.repeat(16_385)), 'UNAUTHENTICATED', 'credential_too_large'],
  ['no CSR', { csr: '' }, undefined, 'INVALID_ARGUMENT', 'csr_invalid'],
  ['a forged CSR', { csr: forged }, undefined, 'INVALID_ARGUMENT', 'csr_invalid'],
  ['a CSR over 16 KiB', { csr: craftCsr({}).padEnd(16_385) }, undefined, 'INVALID_ARGUMENT', 'csr_invalid'],
  [
    "another's identity",
    { metadata: { ImpersonatedIdentity: API } },
    undefined,
    'PERMISSION_DENIED',
    'impersonation_denied',
  ],
  [
    'an identity over 2,048 bytes',
    { metadata: { ImpersonatedIdentity: WEB.padEnd(2049, 'a') } },
    undefined,
    'PERMISSION_DENIED',
    'identity_invalid',
  ],
  ['a caller with no identity', {}, bearer('nameless'), 'PERMISSION_DENIED', 'identity_invalid'],
  ['a caller from another trust domain', {}, bearer('foreign'), 'PERMISSION_DENIED', 'foreign_trust_domain'],
  ["the CA's own identity", {}, bearer('server'), 'PERMISSION_DENIED', 'identity_reserved'],
  ['a verifier that is down', {}, bearer('down'), 'UNAVAILABLE', 'verifier_unavailable'],
  ['a bug', {}, bearer('broken'), 'INTERNAL', 'internal_error'],
])(
  '%s is refused with a status, a reason and an ID that finds the audit line',
  async (_case, request, headers, code, reason) => {
    const reply = await createCertificate(session, request, headers);
    expect(reply).toMatchObject({ code: status[code], reason, certChain: [] });
    expect(reply.details).toMatch(new RegExp(`^${reason}: .+ \\(request ${reply.requestId}\\)$`));
    expect(ca.audit().filter(({ requestId }) => requestId === reply.requestId)).toMatchObject([
      { audit: 'refused', reason, address: '127.0.0.1' },
    ]);
  },
);

test('the cause of a failure is in the audit log, and is not told to the caller', async () => {
  for (const [token, cause] of [
    ['down', '10.9.8.7'],
    ['broken', 'private detail'],
  ]) {
    const { details, requestId } = await createCertificate(session, {}, bearer(token));
    expect(details).not.toContain(cause);
    expect(ca.audit().find((line) => line.requestId === requestId).cause).toContain(cause);
  }
});

test('any text in a refusal reaches the caller as text', async () => {
  const reply = await createCertificate(session, {}, bearer('odd'));
  expect(reply).toMatchObject({ reason: 'odd_reason_', details: expect.stringContaining('naïve \ufffd 100%\r\nx: y') });
});

test('a message over 64 KiB, or one that is not protobuf, is refused and the connection lives on', async () => {
  expect(await createCertificate(session, { csr: 'a'.repeat(65_536) })).toMatchObject({
    code: status.RESOURCE_EXHAUSTED,
    details: expect.stringContaining('65536'),
  });
  const path = '/istio.v1.auth.IstioCertificateService/CreateCertificate';
  expect((await unary(session, path, Buffer.alloc(20, 0xff))).code).toBe(status.INTERNAL);
  expect((await createCertificate(session)).code).toBe(status.OK);
});
