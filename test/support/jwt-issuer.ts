import { createPublicKey, generateKeyPairSync, randomUUID, sign } from 'node:crypto';
import { startStandIn } from './stand-in.js';

export const encodeJson = (value: object) => Buffer.from(JSON.stringify(value)).toString('base64url');

/** A JWT signing key. It signs with node:crypto, so that jose is not checked against itself. */
export function jwtKey(alg: 'RS256' | 'ES256' = 'ES256', kid: string = randomUUID()) {
  const { privateKey: key } =
    alg === 'RS256'
      ? generateKeyPairSync('rsa', { modulusLength: 2048 })
      : generateKeyPairSync('ec', { namedCurve: 'P-256' });
  return {
    kid,
    jwk: { ...createPublicKey(key).export({ format: 'jwk' }), kid, alg, use: 'sig' },
    sign(claims: object, header: object = {}) {
      const signed = `${encodeJson({ alg, kid, typ: 'JWT', ...header })}.${encodeJson(claims)}`;
      return `${signed}.${sign('sha256', Buffer.from(signed), { key, dsaEncoding: 'ieee-p1363' }).toString('base64url')}`;
    },
  };
}

/** An OpenID Connect issuer: discovery and keys. Change `keys` or `discovery` to change what it publishes. */
export async function startIssuer({
  clock = Date.now,
  key = jwtKey(),
  tls = undefined as Parameters<typeof startStandIn>[1],
} = {}) {
  const keys = [key];
  const server = await startStandIn(({ pathname }) => {
    if (pathname === '/.well-known/openid-configuration') return { body: discovery };
    return pathname === '/keys' ? { body: { keys: keys.map(({ jwk }) => jwk) } } : { status: 404 };
  }, tls);
  const discovery = { issuer: server.origin, jwks_uri: `${server.origin}/keys` };
  /** `more` over claims that hold for an hour. */
  function claims(more: object) {
    const now = Math.floor(clock() / 1000);
    return { iss: server.origin, iat: now, exp: now + 3600, ...more };
  }
  return Object.assign(server, { key, keys, discovery, claims, token: (more: object) => key.sign(claims(more)) });
}
