import { status } from '@grpc/grpc-js';
import type { JwtSvidsServer } from '../generated/castellan/v1/jwt.js';
import { newRequestId } from '../issuance/decision.js';
import type { Mint } from '../jwt/mint.js';
import { algorithmOf, type JwtKey, jwkOf } from '../pki/jwt-key.js';
import { refusal } from '../protocol/reasons.js';
import type { Refusal } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import { credentialsOf, statusOf } from './certificate-service.js';
import type { Page, Routes } from './http.js';
import type { TlsListener } from './tls-listener.js';

export interface JwtBundles {
  readonly keys: ReadonlyMap<string, readonly JwtKey[]>;
  readonly refresh: number;
}

export interface JwtService {
  /** Absent while JWT-SVIDs are off. */
  readonly mint?: Mint;
  /** By trust domain. Undefined if this replica's may be out of date. */
  bundles(): JwtBundles | undefined;
}

const OUT_OF_DATE = 'this replica cannot tell which JWT keys are in use just now';

/** JWT-SVIDs: from the wire and back. */
export function jwtHandlers({ mint, bundles }: JwtService, peers: Pick<TlsListener, 'certificatesOf'>): JwtSvidsServer {
  return {
    mint(call, reply) {
      const requestId = newRequestId();
      if (!mint) return reply(statusOf(refusal('jwt_disabled', 'JWT-SVIDs are off; set jwt.rules'), requestId));
      const { audiences, ttlSeconds } = call.request;
      mint({ requestId, credentials: credentialsOf(call, peers), audiences, ttl: ttlSeconds * SECOND }).then(
        (token) => reply(null, { token }),
        (refused: Refusal) => reply(statusOf(refused, requestId)),
      );
    },
    getJwtBundles(_call, reply) {
      const current = bundles();
      if (!current) return reply({ code: status.UNAVAILABLE, details: OUT_OF_DATE });
      const sets = [...current.keys]
        .filter(([, keys]) => keys.length > 0)
        .map(([name, keys]) => [name, JSON.stringify({ keys: keys.map(jwkOf) })]);
      reply(null, { bundles: Object.fromEntries(sets), refreshSeconds: Math.ceil(current.refresh / SECOND) });
    },
  };
}

/** As much of OpenID Connect Discovery as a relying party needs to verify a token. `keys` gives none if out of date. */
export function discoveryPages(issuer: string, keys: () => readonly JwtKey[] | undefined): Routes {
  const json = (document: object): Page => ({ type: 'application/json', body: `${JSON.stringify(document)}\n` });
  return {
    '/.well-known/openid-configuration': () =>
      json({
        issuer,
        jwks_uri: `${issuer}/jwks.json`,
        authorization_endpoint: '',
        response_types_supported: ['id_token'],
        subject_types_supported: ['public'],
        // Relying parties keep this document, and `jwt.keyType` may change.
        id_token_signing_alg_values_supported: ['RS256', 'ES256', 'ES384'],
      }),
    '/jwks.json'() {
      const jwks = keys()?.map((key) => ({ ...jwkOf(key), use: 'sig', alg: algorithmOf(key.publicKey) }));
      return jwks ? json({ keys: jwks }) : { status: 503, body: `${OUT_OF_DATE}\n` };
    },
  };
}
