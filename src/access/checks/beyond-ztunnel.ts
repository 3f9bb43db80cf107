import { describeRule } from '../evaluate/describe.js';
import type { Attached, Mesh, Workload } from '../model/mesh.js';
import { termsOf } from '../model/policies.js';
import { NEVER } from '../rules/condition.js';
import { beyondZtunnel, ztunnelRule } from '../rules/ztunnel.js';
import { addressOf, callMeantBy, likelyCaller } from '../survey/calls.js';
import { portsByWorkload } from '../survey/ports.js';
import { hasEnvoy, workloadsUnder } from '../survey/reach.js';
import { type Check, type Observation, placeOf } from './check.js';

const REMEDY = 'Add a waypoint, and attach the policy to the Service with `targetRefs`.';
const isAmbient = ({ dataplane }: Workload): boolean => dataplane === 'ambient';

export const leftToZtunnel: Check = {
  code: 'beyond-ztunnel',
  title: 'A policy for ambient pods needs more than ztunnel can do',
  *run(mesh) {
    for (const policy of mesh.requestAuthentications)
      yield* ignored(mesh, mesh.requestAuthentications, policy, 'verifies no tokens', false);
    for (const policy of mesh.authorizationPolicies.filter(({ dryRun }) => !dryRun)) {
      if (policy.action === 'CUSTOM' || policy.action === 'AUDIT') {
        yield* ignored(
          mesh,
          mesh.authorizationPolicies,
          policy,
          `has no ${policy.action} action`,
          policy.action === 'CUSTOM',
        );
        continue;
      }
      for (const rule of policy.rules) {
        const beyond = beyondZtunnel(rule);
        const lost = [
          ...beyond,
          ...termsOf(rule).filter((term) => term.key === 'source.trustDomain' && !beyond.includes(term)),
        ];
        const workload = lost.length > 0 && workloadsUnder(mesh, mesh.authorizationPolicies, policy).find(isAmbient);
        if (!workload) continue;
        const isVoid = ztunnelRule(policy, rule) === NEVER;
        const [ifVoid, ifWider] =
          policy.action === 'ALLOW'
            ? ['the rule admits nothing, so it fails closed', 'the rule admits more than it says, so it fails open']
            : [
                'the rule denies nothing, so it fails open',
                'the rule is enforced without them, so it denies other calls than it says',
              ];
        yield {
          severity: 'error',
          place: placeOf({ policy, rule }),
          message: `${describeRule(policy, rule)} has ${lost.map(({ field }) => field).join(', ')}, which ztunnel cannot enforce for ${workload.id}: ${isVoid ? ifVoid : ifWider}`,
          remedy: REMEDY,
          related: [workload.resource],
          call: () => callMeantBy(mesh, policy, rule, undefined, portsByWorkload(mesh).get(workload)?.[0]),
        };
      }
    }
  },
};

/** A policy that ztunnel passes over whole. Unless it `guards`, that matters only if no Envoy proxy gets it either. */
function ignored<T extends Attached>(
  mesh: Mesh,
  policies: readonly T[],
  policy: T,
  lack: string,
  guards: boolean,
): Observation[] {
  const workloads = workloadsUnder(mesh, policies, policy);
  const workload = workloads.find(isAmbient);
  if (!workload) return [];
  const [port] = portsByWorkload(mesh).get(workload) ?? [];
  return [
    {
      severity: guards || !workloads.some(hasEnvoy) ? 'error' : 'info',
      place: { resource: policy.resource },
      message: `${policy.resource.id} does nothing for ${workload.id}, since ztunnel ${lack}, so it fails open`,
      remedy: REMEDY,
      related: [workload.resource],
      call: () => port && { from: likelyCaller(mesh, port).id, to: addressOf(port.target) },
    },
  ];
}
