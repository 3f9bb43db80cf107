import { memoize } from '../collections.js';
import type { Chain, CustomRules, PolicyRules } from '../rules/chain.js';
import { ALWAYS, all, any, type Condition, equals, match, NEVER, not } from '../rules/condition.js';
import { describe, describeRule } from './describe.js';
import { nearestMiss } from './nearest-miss.js';
import type { Stage, Step } from './outcome.js';
import { type Facts, reduce } from './reduce.js';

const anyRule = (policies: readonly PolicyRules[]): Condition =>
  any(policies.flatMap(({ rules }) => rules.map(({ condition }) => condition)));

function passesCustom(custom: CustomRules): Condition {
  const approved = custom.refusal ? NEVER : equals(`provider[${custom.policy.provider}]`, 'approves');
  return any([not(anyRule([custom])), approved]);
}

/** The condition under which a chain lets a call through, given that any token it has is valid. */
export const admission = memoize(
  ({ custom, deny, allow }: Chain): Condition =>
    all([...custom.map(passesCustom), not(anyRule(deny)), allow.length === 0 ? ALWAYS : anyRule(allow)]),
);

export const NO_TOKEN = not(match('request.auth.claims[iss]', [{ type: 'present' }]));

/** The condition under which a chain accepts a token. Undefined if it verifies none. */
export const tokenValidity = memoize(({ jwt }: Chain): Condition | undefined => {
  const accepted = jwt.flatMap(({ rules }) =>
    rules.map(({ issuer, audiences }) => {
      const audience = match(
        'request.auth.claims[aud]',
        audiences.map((value) => ({ type: 'exact', value })),
      );
      return all([
        issuer ? equals('request.auth.claims[iss]', issuer) : not(NO_TOKEN),
        audiences.length ? audience : ALWAYS,
      ]);
    }),
  );
  return accepted.length > 0 ? any(accepted) : undefined;
});

const REFUSALS = {
  'dry run': 'Istio enforces a dry-run CUSTOM policy as a DENY',
  'unusable provider': 'the mesh config has no usable authorizer of that name, so Istio refuses the call',
  'several providers': 'the workload has more than one CUSTOM provider, so Istio refuses the call',
};

/** Tells what `admission` and `tokenValidity` come to, filter by filter, as far as the call gets. */
export function narrate(chain: Chain, facts: Facts, ifIdentified: Facts): Step[] {
  function matching(stage: Stage, policies: readonly PolicyRules[], consequence: string, decides = false): Step[] {
    return policies.flatMap(({ policy, rules }) =>
      rules.flatMap(({ rule, condition }): Step[] => {
        const left = reduce(condition, facts);
        if (left === NEVER) return [];
        const text = `${describeRule(policy, rule)} matches${left === ALWAYS ? '' : ` if ${describe(left)}`}${consequence}.`;
        return [
          { stage, text, place: { resource: policy.resource, path: rule.path }, decides: decides && left === ALWAYS },
        ];
      }),
    );
  }

  const steps = [
    ...chain.custom.flatMap((custom) => {
      const { refusal, policy } = custom;
      return matching(
        'custom',
        [custom],
        `: ${refusal ? REFUSALS[refusal] : `${policy.provider} is asked`}`,
        Boolean(refusal),
      );
    }),
    ...tokenSteps(chain, facts),
    ...matching('audit', chain.audit, ', and marks the call for the audit log'),
    ...chain.dryRun.flatMap((rules) => matching('dry run', [rules], `, but its ${rules.policy.action} is a dry run`)),
    ...matching('deny', chain.deny, ', and denies the call', true),
    ...allowSteps(chain, matching('allow', chain.allow, '', true), () => nearestMiss(chain, facts, ifIdentified)),
  ];
  const decisive = steps.findIndex(({ decides }) => decides);
  return decisive < 0 || steps[decisive]?.stage === 'allow' ? steps : steps.slice(0, decisive + 1);
}

function tokenSteps(chain: Chain, facts: Facts): Step[] {
  const validity = tokenValidity(chain);
  const [first] = chain.jwt;
  if (!validity || !first) return [];
  const step = { stage: 'token', place: { resource: first.resource } } as const;
  if (reduce(NO_TOKEN, facts) === ALWAYS)
    return [{ ...step, text: 'The call has no token, which by itself is no fault.' }];
  const left = reduce(validity, facts);
  if (left === ALWAYS) return [{ ...step, text: 'The token is accepted, if its signature and times are good.' }];
  if (left !== NEVER) return [{ ...step, text: `The token is accepted if ${describe(left)}.` }];
  return [{ ...step, text: `The token is refused: it must have ${describe(validity)}.`, decides: true }];
}

function allowSteps(chain: Chain, matches: readonly Step[], findMiss: () => Step | undefined): Step[] {
  const [first] = chain.allow;
  if (!first)
    return [{ stage: 'allow', text: 'No ALLOW policy applies, so what is not denied is allowed.', decides: true }];
  const certain = matches.find(({ decides }) => decides);
  if (matches.length > 0) return certain ? [certain] : [...matches];
  const miss = findMiss();
  const names = chain.allow.map(({ policy }) => policy.resource.id);
  const text = `No rule matches in the ALLOW policies that apply: ${[...new Set(names)].join(', ')}.`;
  return [{ stage: 'allow', text, place: { resource: first.policy.resource }, decides: true }, ...(miss ? [miss] : [])];
}
