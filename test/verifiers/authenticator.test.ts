import { expect, test, vi } from 'vitest';
import { lineageOfSerial } from '../../src/pki/serial.js';
import { revoke } from '../../src/revocation/revocations.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { createVerification } from '../../src/verifiers/authenticator.js';
import { API, staticTokens, WEB } from '../support/castellan.js';
import { startGcp } from '../support/gcp.js';
import { credentialsOf, openTestCa } from '../support/pipeline.js';
import { sourcesWith } from '../support/sources.js';

const gcp = await startGcp();
const ENROLMENT_ONLY = 'unauthenticated enrolment_only';

const idOrReason = (authenticator, request) =>
  authenticator.authenticate(credentialsOf(request)).then(
    ({ id }) => id,
    ({ kind, reason }) => `${kind} ${reason}`,
  );

async function setUp() {
  const verifiers = [staticTokens(), gcp.verifier, { type: 'join-token' }, { type: 'client-certificate' }];
  const ca = await openTestCa({ verifiers });
  return { ...ca, who: (request) => idOrReason(ca.pipeline.authenticator, request) };
}

test('a machine is known by its certificate, and nothing is written or issued', async () => {
  const { enrol, pipeline, core } = await setUp();
  const holding = await enrol(WEB);
  const [put, append] = [vi.spyOn(core.store, 'put'), vi.spyOn(core.ledger, 'append')];
  expect(await pipeline.authenticator.authenticate(credentialsOf({ holding }))).toEqual({
    id: WEB,
    principal: `certificate:${holding.chain[0].serial}`,
    attributes: {},
    verifier: 'client-certificate',
  });
  expect([put.mock.calls, append.mock.calls]).toEqual([[], []]);
});

test('a join token is refused, spent or not, and so is a cloud credential that enrols', async () => {
  const { joinToken, outcome, who } = await setUp();
  const token = await joinToken(WEB);
  expect(await who({ token })).toBe(ENROLMENT_ONLY);
  expect(await outcome({ token })).toBe('issued');
  expect([await who({ token }), await who({ token: gcp.token() })]).toEqual([ENROLMENT_ONLY, ENROLMENT_ONLY]);
});

test('an expired certificate is refused in its grace period, and a token beside it still counts', async () => {
  const { enrol, clock, who } = await setUp();
  const holding = await enrol(WEB);
  clock.advance(DAY + HOUR);
  expect([await who({ holding }), await who({ holding, token: 'api-token' })]).toEqual([ENROLMENT_ONLY, API]);
});

test('a revoked ID and a revoked machine are refused, and another machine with its ID is not', async () => {
  const { enrol, core, tick, who } = await setUp();
  const [stolen, spared] = [await enrol(WEB), await enrol(WEB)];
  const [{ serial }] = stolen.chain;
  await revoke(core.store, { by: 'serial', target: serial, lineage: lineageOfSerial(serial), revokedAt: 0 });
  await revoke(core.store, { by: 'id', target: API, revokedAt: 0 });
  await tick();
  expect(await who({ holding: stolen })).toBe('denied revoked');
  expect(await who({ token: 'api-token' })).toBe('denied revoked');
  expect(await who({ holding: spared })).toBe(WEB);
});

test('a replica whose revocations are too old authenticates nobody', async () => {
  const { core, clock, tick, who } = await setUp();
  vi.spyOn(core.store, 'get').mockRejectedValue(new Error('down'));
  clock.advance(2 * DAY);
  await tick();
  expect(await who({ token: 'web-token' })).toBe('unavailable revocations_unavailable');
});

test.each([
  [{ admit() {} }, ENROLMENT_ONLY],
  [{ spend() {} }, ENROLMENT_ONLY],
  [{ lineageFor() {} }, ENROLMENT_ONLY],
  [{ id: 'spiffe://other.example/web' }, 'denied foreign_trust_domain'],
  [{ id: 'web' }, 'denied identity_invalid'],
  [{}, WEB],
])("a custom verifier's caller with %o gives %s", async (fields, expected) => {
  const custom = { type: 'custom', verify: async () => ({ id: WEB, principal: 'p', attributes: {}, ...fields }) };
  const limits = { concurrency: 1, capacity: 1 };
  const options = { trustDomain: 'cluster.local', limits, clock: Date.now, isRevoked: () => false };
  expect(await idOrReason(createVerification([custom], options).authenticator, {})).toBe(expected);
});

test('no service reaches the verifiers around the authenticator', () => {
  expect(sourcesWith(/\bas Authenticated\b/)).toEqual(['src/verifiers/authenticator.ts']);
  expect(sourcesWith(/\bverifyCaller\b/)).toEqual(['src/verifiers/authenticator.ts', 'src/verifiers/chain.ts']);
  expect(sourcesWith(/\bverifyForIssuance\b/)).toEqual(['src/app/issuance.ts', 'src/verifiers/authenticator.ts']);
});
