import { groupBy } from '../collections.js';
import { OLD_KINDS } from '../schemas/kinds.js';
import type { Check } from './check.js';

export const oldKind: Check = {
  code: 'old-kind',
  title: 'A resource is of a kind that Istio has removed',
  *run({ resources, conversion }) {
    const isOld = ({ kind, group }: { kind: string; group: string }): boolean =>
      group.endsWith('.istio.io') && (kind === 'rule' || OLD_KINDS.some((old) => old === kind));
    const notes = groupBy(conversion.notes, ({ resource }) => resource);
    for (const resource of resources.filter(isOld)) {
      const remark = (notes.get(resource) ?? []).map(({ message }) => `; ${message}`).join('');
      yield {
        severity: 'info',
        place: { resource },
        message: `current Istio ignores ${resource.id}; it was checked as it would be converted${remark}`,
        remedy: 'Run `castellan access convert`, and apply the result.',
      };
    }
  },
};
