import { callMeantBy } from '../survey/calls.js';
import { allValues } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const SCHEME = /^\s*spiffe:\/*/i;

export const spiffePrefix: Check = {
  code: 'spiffe-prefix',
  title: 'A principal starts with spiffe://, which Istio adds itself',
  *run(mesh) {
    for (const written of allValues(mesh, ({ key }) => key === 'source.principal')) {
      const { policy, rule, term, value } = written;
      if (!SCHEME.test(value)) continue;
      const meant = value.replace(SCHEME, '');
      yield {
        severity: 'error',
        place: placeOf(written),
        message: `${term.field} in ${policy.resource.id} has ${value}; Istio puts spiffe:// before it again, so it never matches`,
        remedy: `Write ${meant}.`,
        call() {
          const call = callMeantBy(mesh, policy, rule);
          const caller = mesh.workloads.find(({ identity }) => identity === `spiffe://${meant}`);
          return call && caller ? { ...call, from: caller.id } : call;
        },
      };
    }
  },
};
