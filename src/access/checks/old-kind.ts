import { OLD_KINDS } from '../schemas/kinds.js';
import type { Check } from './check.js';

export const oldKind: Check = {
  code: 'old-kind',
  title: 'A resource is of a kind that Istio has removed',
  *run({ resources, conversion }) {
    const isOld = ({ kind, group }: { kind: string; group: string }): boolean =>
      group.endsWith('.istio.io') && (kind === 'rule' || OLD_KINDS.some((old) => old === kind));
    for (const resource of resources.filter(isOld)) {
      const lost = conversion.notes.filter((note) => note.resource === resource && note.type === 'lost');
      const remark = lost.length > 0 ? `, except that ${lost.map(({ message }) => message).join('; and ')}` : '';
      yield {
        severity: 'info',
        place: { resource },
        message: `current Istio ignores ${resource.id}; it was checked as it would be converted${remark}`,
        remedy: 'Run `castellan access convert`, and apply the result.',
      };
    }
  },
};
