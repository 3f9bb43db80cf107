import type { Check } from './check.js';

export const notModelled: Check = {
  code: 'not-modelled',
  title: 'An extension or annotation may change what a proxy does',
  *run({ unmodelled }) {
    for (const { resource, reason, remedy } of unmodelled) {
      const message = `${resource.id} ${reason}, so verdicts on the proxies that it applies to are unknown`;
      if (remedy) yield { severity: 'info', place: { resource }, message, remedy };
    }
  },
};
