import { termsOf } from '../model/policies.js';
import { callMeantBy } from '../survey/calls.js';
import { admits, allValues } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

const isHost = ({ key }: { key: string }): boolean => /^request\.(host|headers\[(host|:authority)\])$/i.test(key);

export const hostWithoutPort: Check = {
  code: 'host-without-port',
  title: 'A host is listed without the form that has a port',
  *run(mesh) {
    for (const written of allValues(mesh, isHost)) {
      const { policy, rule, term, value } = written;
      if (value.endsWith('*') || /:\d+$/.test(value)) continue;
      const beside = (
        term.negated ? [term] : policy.rules.flatMap(termsOf).filter((each) => isHost(each) && !each.negated)
      ).flatMap(({ values }) => values);
      const withPort = `${value.toLowerCase()}:`;
      const covers = (other: string): boolean =>
        other.startsWith(withPort) || (other.endsWith('*') && withPort.startsWith(other.slice(0, -1)));
      if (beside.some((other) => covers(other.toLowerCase()))) continue;
      const fails =
        admits(policy, term) || policy.action === 'AUDIT' || (policy.action === 'CUSTOM' && term.negated)
          ? 'closed'
          : 'open';
      const host = `${value.replace(/^\*/, 'x')}:443`;
      yield {
        severity: fails === 'open' ? 'warning' : 'info',
        place: placeOf(written),
        message: `${term.field} in ${policy.resource.id} has ${value}, which a Host header of ${host} does not match${fails === 'open' ? ', so a caller gets round the rule by adding a port' : ''}`,
        remedy: value.startsWith('*')
          ? `Add ${value}:PORT for each port, since a pattern has only one wildcard.`
          : `Add ${value}:* beside it.`,
        call() {
          const call = callMeantBy(mesh, policy, rule, term);
          return call && { ...call, headers: { ...call.headers, host } };
        },
      };
    }
  },
};
