import { EXTENSION_KINDS } from '../schemas/kinds.js';
import type { Check } from './check.js';

export const notModelled: Check = {
  code: 'not-modelled',
  title: 'An extension may change what a proxy does',
  run: ({ unmodelled }) =>
    unmodelled
      .filter(({ resource }) => EXTENSION_KINDS.some((kind) => kind === resource.kind))
      .map(({ resource, reason }) => ({
        severity: 'info',
        place: { resource },
        message: `${resource.id} ${reason}, so verdicts on the proxies that it selects are unknown`,
        remedy: 'If it has no bearing on access, leave it out of the input.',
      })),
};
