import { unique } from '../collections.js';
import type { Mesh } from '../model/mesh.js';
import { identityOf } from '../model/workloads.js';
import { expandPrincipal, ownTrustDomains } from '../rules/trust-domains.js';
import { callMeantBy } from '../survey/calls.js';
import { allValues, type WrittenValue } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

const namesOneIdentity = ({ key }: { key: string }): boolean =>
  key === 'source.principal' || key === 'source.serviceAccount';

function identitiesOf({ config }: Mesh, { policy, term, value }: WrittenValue): string[] {
  if (value.includes('*')) return [];
  if (term.key === 'source.principal')
    return expandPrincipal(value, ownTrustDomains(config)).map((each) => `spiffe://${each}`);
  const [account = '', namespace = policy.namespace] = value.split('/').reverse();
  return ownTrustDomains(config).map((domain) => identityOf(domain, namespace, account));
}

/** The SPIFFE IDs that rules name in full, which are those to ask the CA about. */
export function namedIdentities(mesh: Mesh): string[] {
  return unique([...allValues(mesh, namesOneIdentity)].flatMap((written) => identitiesOf(mesh, written)));
}

export const neverIssued: Check = {
  code: 'never-issued',
  title: "A rule names an identity that the CA's ledger has no certificate for",
  *run(mesh, { issued }) {
    for (const written of issued ? allValues(mesh, namesOneIdentity) : []) {
      const { policy, rule, term, value } = written;
      const known = identitiesOf(mesh, written).filter((id) => issued?.has(id));
      if (known.length === 0 || known.some((id) => issued?.get(id))) continue;
      yield {
        severity: 'warning',
        place: placeOf(written),
        message: `${term.field} in ${policy.resource.id} has ${value}, but the CA's ledger has no certificate for ${known[0]}`,
        remedy:
          'Correct the name, or remove it if that caller is gone: whoever next gets that identity would match the rule.',
        call() {
          const call = callMeantBy(mesh, policy, rule);
          return call && { ...call, from: known[0] ?? call.from };
        },
      };
    }
  },
};
