import { expect, test } from 'vitest';
import { staticTokenSettings, staticTokenVerifier } from '../../src/verifiers/static-token.js';
import { API, staticTokens, WEB } from '../support/castellan.js';

const verifierOf = (settings) =>
  staticTokenVerifier(staticTokenSettings.parse(settings), { trustDomain: 'cluster.local' });
const [web] = staticTokens().tokens;
const listing = (...tokens) => ({ type: 'static-token', tokens });

test('each token gives its own ID, and no other text does, not even the digest', async () => {
  const { verify } = verifierOf(staticTokens());
  expect(await verify({ token: 'web-token' })).toMatchObject({
    id: WEB,
    principal: expect.not.stringContaining('web'),
  });
  expect((await verify({ token: 'api-token' })).id).toBe(API);
  for (const token of [undefined, '', 'Web-token', 'web-toke', web.sha256])
    expect(await verify({ token })).toBeUndefined();
});

test('a digest may be in upper case, with space around it', async () => {
  const { verify } = verifierOf(listing({ id: WEB, sha256: ` ${web.sha256.toUpperCase()}\n` }));
  expect((await verify({ token: 'web-token' })).id).toBe(WEB);
});

test('a digest made with `echo`, which adds a line break, is named as the cause', async () => {
  await expect(verifierOf(staticTokens({ 'web-token\n': WEB })).verify({ token: 'web-token' })).rejects.toThrow(
    'printf %s',
  );
});

test.each([
  ['a token in place of its digest', listing({ id: WEB, sha256: 'web-token' }), '64 hex digits'],
  ['one digest for two IDs', listing(web, { ...web, id: API }), 'listed twice'],
  ['an ID in another trust domain', listing({ ...web, id: 'spiffe://other.org/a' }), 'outside trust domain'],
])('%s is refused at the start', (_case, settings, message) => {
  expect(() => verifierOf(settings)).toThrow(message);
});
