import { describeRule } from '../evaluate/describe.js';
import { knowing, reduce } from '../evaluate/reduce.js';
import { rulesOf } from '../rules/chain.js';
import { any, NEVER } from '../rules/condition.js';
import { callMeantBy } from '../survey/calls.js';
import { allValues } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const pathDenyBypass: Check = {
  code: 'path-deny-bypass',
  title: 'Another spelling of a path gets round a DENY',
  *run(mesh) {
    const { normalization } = mesh.config.pathNormalization;
    for (const written of allValues(mesh, ({ key, negated }) => key === 'request.path' && !negated)) {
      const { policy, rule, term, value } = written;
      if ((policy.action !== 'DENY' && policy.action !== 'CUSTOM') || !/^\/[^*]/.test(value)) continue;
      const example = value.replace(/\{\*+\}|\*$/g, 'x');
      const spellings = [
        ...(normalization === 'NONE' ? [`/x/..${example}`] : []),
        ...(normalization.includes('MERGE_SLASHES') ? [] : [`/${example}`]),
        ...(example.endsWith('/') ? [] : [`${example}/`]),
      ];
      const matching = any(rulesOf(mesh, policy, 'http').rules.map(({ condition }) => condition));
      const path = spellings.find((each) => reduce(matching, knowing({ 'request.path': [each] })) === NEVER);
      if (!path) continue;
      yield {
        severity: normalization === 'NONE' ? 'warning' : 'info',
        place: { ...placeOf(written), path: term.path },
        message: `${describeRule(policy, rule)} names ${value}, but not ${path}, which many servers take for the same`,
        remedy:
          'Prefer an ALLOW of the paths that may be called. Or set pathNormalization to DECODE_AND_MERGE_SLASHES, and end the path with *.',
        subject: value,
        call() {
          const call = callMeantBy(mesh, policy, rule, term);
          return call && { ...call, path };
        },
      };
    }
  },
};
