import { oneOf } from './matchers.js';

// Envoy's jwt_authn filter, for a token that is in date, signed by the issuer that it names, and in the default place.

type Claims = Record<string, unknown>;
type Status = 'ok' | 'missing' | 'unknown issuer' | 'wrong audience';

function verify(provider, claims: Claims | undefined): Status {
  if (!claims) return 'missing';
  if (provider.issuer !== claims.iss) return 'unknown issuer';
  const audiences = [claims.aud ?? []].flat();
  return !provider.audiences || provider.audiences.some((each) => audiences.includes(each)) ? 'ok' : 'wrong audience';
}

function payloadOf({ normalizePayloadInMetadata: { spaceDelimitedClaims } }, claims: Claims) {
  const split = ([name, value]) => [
    name,
    spaceDelimitedClaims.includes(name) && typeof value === 'string' ? value.split(' ') : value,
  ];
  return Object.fromEntries(Object.entries(claims).map(split));
}

/**
 * Undefined if the request is refused. Otherwise the filter's metadata, and whether the token goes on upstream. There
 * is one outcome because the providers of `requires_any` run in order until one succeeds.
 */
export function authenticate({ providers, rules: [{ requires }] }, claims: Claims | undefined) {
  const outcome = { metadata: {}, forwarded: true };
  const statusOf = (requirement): Status =>
    oneOf(requirement, {
      providerName(name) {
        const provider = providers[name];
        const status = verify(provider, claims);
        if (status === 'ok') {
          outcome.metadata[provider.payloadInMetadata] = payloadOf(provider, claims);
          outcome.forwarded &&= provider.forward === true;
        }
        return status;
      },
      requiresAll: ({ requirements }) => requirements.map(statusOf).find((status) => status !== 'ok') ?? 'ok',
      requiresAny({ requirements }) {
        let worst: Status = 'missing';
        for (const each of requirements.filter(({ allowMissing }) => !allowMissing)) {
          const status = statusOf(each);
          if (status === 'ok') return status;
          if (worst === 'missing') worst = status;
        }
        return worst === 'missing' && requirements.some(({ allowMissing }) => allowMissing) ? 'ok' : worst;
      },
    });
  return statusOf(requires) === 'ok' ? outcome : undefined;
}
