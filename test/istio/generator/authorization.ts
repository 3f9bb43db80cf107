import { randomAttachment } from './attachment.js';
import type { Choices } from './choices.js';
import { manifest } from './manifests.js';
import type { Topology } from './topology.js';
import { valuesOf } from './values.js';

const PEER = ['principals', 'principals', 'namespaces', 'namespaces', 'serviceAccounts', 'trustDomains'];
const ADDRESS = ['ipBlocks', 'remoteIpBlocks'];
const OPERATION = ['ports', 'ports', 'methods', 'paths', 'paths', 'hosts'];
const PEER_KEYS = ['source.principal', 'source.namespace', 'source.serviceAccount', 'source.trustDomain'];
const TOKEN_KEYS = [
  'request.auth.principal',
  'request.auth.audiences',
  'request.auth.presenter',
  'request.auth.claims[groups]',
  'request.auth.claims[scope]',
  'request.auth.claims[roles]',
  'request.auth.claims[sub]',
  'request.auth.claims[realm][tier]',
];
const OTHER_KEYS = [
  'source.ip',
  'remote.ip',
  'destination.ip',
  'destination.port',
  'connection.sni',
  'request.headers[x-team]',
  'request.headers[X-Team]',
];

/** Istio refuses a rule that names service accounts beside principals or namespaces. */
const mixesAccounts = (rule: object) =>
  /serviceAccount/i.test(JSON.stringify(rule)) &&
  /"(not|source\.)?(principal|namespace)s?"/i.test(JSON.stringify(rule));

export function randomRule(random: Choices, topology: Topology, custom: boolean) {
  const values = (name: string) => random.some(valuesOf(name, topology, random), 3);
  const negated = (name: string) => `not${name[0].toUpperCase()}${name.slice(1)}`;
  const fields = (names: string[]) =>
    Object.fromEntries(
      random
        .some(names, random.pick([1, 1, 2]))
        .flatMap((name) =>
          random.pick([[name], [name], [negated(name)], [name, negated(name)]]).map((as) => [as, values(name)]),
        ),
    );
  // CUSTOM comes before authentication, so it cannot name a caller.
  const sources = custom ? ADDRESS : [...PEER, ...ADDRESS, 'requestPrincipals', 'requestPrincipals'];
  const keys = custom ? OTHER_KEYS : [...PEER_KEYS, ...TOKEN_KEYS, ...OTHER_KEYS];
  const condition = (key: string) => ({
    key,
    ...Object.fromEntries(
      random.pick([['values'], ['values'], ['notValues'], ['values', 'notValues']]).map((as) => [as, values(key)]),
    ),
  });
  const parts = random.chance(0.02) ? [] : random.some(['from', 'to', 'when'], random.pick([1, 2, 3]));
  const rule = {
    from: parts.includes('from') ? random.times(1, 2, () => ({ source: fields(sources) })) : undefined,
    to: parts.includes('to') ? random.times(1, 2, () => ({ operation: fields(OPERATION) })) : undefined,
    when: parts.includes('when') ? random.some(keys, random.pick([1, 1, 2])).map(condition) : undefined,
  };
  return mixesAccounts(rule) ? randomRule(random, topology, custom) : rule;
}

export function randomAuthorizationPolicies(random: Choices, topology: Topology) {
  return random.times(8, 16, (index) => {
    const { namespace, attachment } = randomAttachment(random, topology);
    const action = random.pick([
      undefined,
      'ALLOW',
      'ALLOW',
      'ALLOW',
      'ALLOW',
      'DENY',
      'DENY',
      'DENY',
      'AUDIT',
      'CUSTOM',
    ]);
    const [custom, allows] = [action === 'CUSTOM', (action ?? 'ALLOW') === 'ALLOW'];
    const rules = () => random.times(1, allows ? 3 : 1, () => randomRule(random, topology, custom));
    const spec = {
      ...attachment,
      action,
      provider: custom ? { name: random.pick(['by-grpc', 'by-grpc', 'by-http', 'by-http', 'absent']) } : undefined,
      rules: random.maybe(allows ? 0.95 : 1, rules),
    };
    // Istio takes the annotation on ALLOW and DENY alone.
    const dryRun = (allows || action === 'DENY') && random.chance(0.15);
    const annotations = dryRun ? { 'istio.io/dry-run': random.pick(['true', 'true', 'True', 'false']) } : undefined;
    return manifest('AuthorizationPolicy', { name: `policy-${index}`, namespace, annotations }, { spec });
  });
}
