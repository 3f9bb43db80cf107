import { generateKeyPairSync } from 'node:crypto';
import { randomAttachment } from './attachment.js';
import type { Choices } from './choices.js';
import { manifest } from './manifests.js';
import type { Topology } from './topology.js';

const ISSUERS = ['https://id.example', 'https://id.example', 'https://login.example/', 'issuer@corp.example'];
const { publicKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
// Inline, so that istiod has nothing to fetch.
const jwks = JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] });

export function randomRequestAuthentications(random: Choices, topology: Topology) {
  const rule = (issuer: string) => ({
    issuer,
    jwks,
    audiences: random.maybe(0.3, () => random.some(['shop', 'bank'])),
    forwardOriginalToken: random.maybe(0.4, () => true),
    spaceDelimitedClaims: random.maybe(0.3, () => ['roles']),
  });
  return random.times(3, 7, (index) => {
    const { namespace, attachment } = randomAttachment(random, topology);
    const spec = { ...attachment, jwtRules: random.some(ISSUERS, 3).map(rule) };
    return manifest('RequestAuthentication', { name: `request-${index}`, namespace }, { spec });
  });
}

/** The claims of a token that is in date, and signed by the issuer that it names. */
export function randomClaims(random: Choices) {
  const optional = {
    aud: random.pick(['shop', 'bank', ['shop', 'bank'], ['mail']]),
    azp: random.pick(['portal', 'cli']),
    groups: random.pick([['admins', 'staff'], ['staff'], 'admins']),
    scope: random.pick(['read write', 'read']),
    roles: random.pick(['owner editor', 'owner']),
    realm: { tier: random.pick(['gold', 'silver']) },
  };
  return {
    iss: random.pick(ISSUERS),
    sub: random.pick(['alice', 'alice', 'bob', 'team/carol']),
    ...Object.fromEntries(Object.entries(optional).filter(() => random.chance(0.75))),
  };
}
