import { DRY_RUN } from '../model/policies.js';
import { callMeantBy } from '../survey/calls.js';
import type { Check } from './check.js';

export const dryRunValue: Check = {
  code: 'dry-run-enforced',
  title: 'The dry-run annotation has a value that Istio cannot read, so the policy is enforced',
  *run(mesh) {
    for (const policy of mesh.authorizationPolicies) {
      const { resource, dryRun, rules } = policy;
      const value = resource.annotations[DRY_RUN];
      if (dryRun || value === undefined || /^(0|f|F|false|FALSE|False)$/.test(value)) continue;
      yield {
        severity: 'warning',
        place: { resource, path: ['metadata', 'annotations', DRY_RUN] },
        message: `${resource.id} has ${DRY_RUN}: "${value}", which is neither true nor false, so it is enforced`,
        remedy: 'Write "true".',
        call: () => rules[0] && callMeantBy(mesh, policy, rules[0]),
      };
    }
  },
};
