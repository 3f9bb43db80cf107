import { expect, test } from 'vitest';
import { parseJoinToken } from '../../src/protocol/join-token.js';
import { ISSUER, tokenSigner } from '../support/api-server-stand-in.js';
import { API, WEB } from '../support/castellan.js';
import { encodeJson } from '../support/jwt-issuer.js';
import { openTestCa } from '../support/pipeline.js';

const ca = await openTestCa();
const signer = tokenSigner();

async function lineFor(request) {
  await ca.outcome(request);
  return (await ca.audit()).at(-1);
}

test("a refused token's claims are in the audit line, apart from what was verified", async () => {
  const token = signer.token('web', { 'kubernetes.io': { namespace: 'demo', pod: { name: 'web-0', uid: 'u' } } });
  const line = await lineFor({ token, impersonate: API });
  expect(line.unverified).toEqual({
    issuer: ISSUER,
    subject: 'system:serviceaccount:demo:web',
    namespace: 'demo',
    serviceAccount: 'web',
    pod: 'web-0',
    impersonate: API,
  });
  expect(line).not.toHaveProperty('caller');
  expect(JSON.stringify(line)).not.toContain(token.split('.')[2]);
});

test('a refused certificate is named, and so is a join token, without its secret', async () => {
  const other = await openTestCa();
  const [holding, token] = [await other.enrol(WEB), await other.joinToken(WEB)];
  const [{ serial, issuerName }] = holding.chain;
  const line = await lineFor({ holding, token });
  expect(line.unverified).toEqual({
    id: WEB,
    serial,
    certificateIssuer: issuerName,
    joinToken: parseJoinToken(token).name,
  });
  expect(JSON.stringify(line)).not.toContain(parseJoinToken(token).secret);
});

test('claims are cut short, and stay text on one line', async () => {
  const hostile = `\n{"audit":"issued"}\u001b${'\u0001'.repeat(400)}`;
  const line = await lineFor({
    token: signer.token('web', { iss: hostile, sub: hostile }),
    impersonate: hostile.repeat(9),
  });
  expect(line).toMatchObject({ audit: 'refused', unverified: { issuer: expect.stringContaining('{"audit"') } });
  expect(JSON.stringify(line).length).toBeLessThan(1500);
});

test.each([
  ['an opaque token', { token: 's3cret' }],
  ['a JWT whose claims are not an object', { token: `e30.${btoa('null').replaceAll('=', '')}.x` }],
  ['claims that are not text', { token: `e30.${encodeJson({ iss: {}, sub: 7, 'kubernetes.io': null })}.x` }],
  ['a token over the limit', { token: signer.token('web', { padding: 'x'.repeat(20_000) }) }],
  ['a damaged certificate', { holding: { chain: [{ der: Buffer.from('junk') }] } }],
])('%s claims nothing', async (_, request) => {
  const line = await lineFor(request);
  expect([line.audit, line.unverified]).toEqual(['refused', undefined]);
});

test('an issued line has no unverified claims', async () => {
  expect(await lineFor({ holding: await ca.enrol(WEB) })).not.toHaveProperty('unverified');
});
