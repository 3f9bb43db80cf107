import { createLocalJWKSet, decodeProtectedHeader, jwtVerify } from 'jose';
import { requestJwtSvid } from '../../src/client/jwt-svid.js';
import { WEB } from './castellan.js';

/** Settings under which `web-token` gets JWT-SVIDs. */
export const JWT = { issuer: 'https://ca.example.org', rules: [{ id: WEB, audiences: ['vault', 'queue'] }] };

export const mint = (ca, { identity, ...call }: Record<string, unknown> = {}) =>
  requestJwtSvid(
    { server: ca.address, roots: ca.roots(), identity },
    { audiences: ['vault'], token: identity ? undefined : 'web-token', ...call },
  );

export const kidOf = (token: string) => decodeProtectedHeader(token).kid;
export const jwksOf = async (ca) => JSON.parse(await ca.text('/jwks.json'));
export const publishedBy = async (ca): Promise<string[]> => (await jwksOf(ca)).keys.map(({ kid }) => kid);

/** Checks a token as a relying party does, with jose and the keys that `ca` publishes now. */
export const verifyAt = async (ca, token: string, now = Date.now()) =>
  jwtVerify(token, createLocalJWKSet(await jwksOf(ca)), {
    issuer: JWT.issuer,
    audience: 'vault',
    currentDate: new Date(now),
  });
