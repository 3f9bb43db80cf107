import { expect, test } from 'vitest';
import { admission } from '../../src/access/evaluate/authorize.js';
import { type Facts, reduce } from '../../src/access/evaluate/reduce.js';
import { parseMesh } from '../../src/access/load.js';
import { chainOf } from '../../src/access/rules/chain.js';
import { ALWAYS, NEVER } from '../../src/access/rules/condition.js';
import { builderCases } from './fixtures/cases.js';
import { randomProbe } from './fixtures/probes.js';
import { choices } from './generator/choices.js';
import { runFilters } from './interpreter/filters.js';
import { type Attributes, matchingPolicies } from './interpreter/rbac.js';

const PROBES = 500;
const cases = builderCases();

/** A probe in our terms. What an external authoriser answers stays open. */
function factsOf({ authenticated, directRemoteIp, remoteIp, destination, sni, headers, metadata }: Attributes): Facts {
  const named = {
    'source.principal': authenticated,
    'source.ip': directRemoteIp,
    'remote.ip': remoteIp,
    'destination.ip': destination.ip,
    'destination.port': String(destination.port),
    'connection.sni': sni,
    'request.host': headers?.[':authority'],
    'request.method': headers?.[':method'],
    'request.path': headers?.[':path'],
  };
  return (attribute) => {
    const [name, ...keys] = attribute.replaceAll(']', '').split('[');
    if (name === 'provider') return undefined;
    const within = {
      ...named,
      'request.headers': headers,
      'request.auth.claims': metadata['envoy.filters.http.jwt_authn']?.payload,
      'experimental.envoy.filters.a.b': metadata['envoy.filters.a.b'],
    };
    if (!(name in within)) throw new Error(`no probe has ${attribute}`);
    return [keys.reduce((value, key) => value?.[key], within[name]) ?? []].flat();
  };
}

function envoysAnswer(filters, probe: Attributes) {
  const matching = filters
    .flatMap(({ typedConfig: { rules = {}, shadowRules = {} } }) => [rules, shadowRules])
    .flatMap((rules) => matchingPolicies(rules, probe))
    .map((name) => /policy\[.*\]-rule\[\d+\]/.exec(name)[0]);
  const { refusal, asked } = runFilters(filters, [], structuredClone(probe), undefined);
  return { verdict: refusal ?? (asked ? 'unknown' : 'allow'), matching: matching.sort() };
}

function ourAnswer(chain: ReturnType<typeof chainOf>, facts: Facts) {
  const matching = [chain.custom, chain.audit, chain.deny, chain.allow, chain.dryRun]
    .flat()
    .flatMap(({ policy, rules }) =>
      rules.flatMap(({ condition }, index) =>
        reduce(condition, facts) === NEVER ? [] : `policy[${policy.resource.name}]-rule[${index}]`,
      ),
    );
  const left = reduce(admission(chain), facts);
  return { verdict: left === ALWAYS ? 'allow' : left === NEVER ? 'deny' : 'unknown', matching: matching.sort() };
}

function probesOf({ filters, protocol }: (typeof cases)[number]) {
  const random = choices(1);
  return random.times(PROBES, PROBES, () => randomProbe(random, filters, protocol));
}

test.each(cases)("$name: the same rules match as in Istio's filters, with the same verdict", (each) => {
  const mesh = parseMesh(each.files, { namespace: 'default' });
  const chain = chainOf(mesh, mesh.workloads[0], each.protocol);
  for (const probe of probesOf(each)) {
    expect(ourAnswer(chain, factsOf(probe)), JSON.stringify(probe)).toEqual(envoysAnswer(each.filters, probe));
  }
});

// The rest have no rules, or rules that match everything or contradict themselves.
test('there are 29 cases, and in 20 of them the answer depends on the probe', () => {
  const answers = (each) => new Set(probesOf(each).map((probe) => JSON.stringify(envoysAnswer(each.filters, probe))));
  expect(cases).toHaveLength(29);
  expect(cases.filter((each) => answers(each).size > 1)).toHaveLength(20);
});
