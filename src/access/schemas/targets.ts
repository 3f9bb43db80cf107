import { z } from 'zod';
import { nonEmptyText, selector } from './common.js';

const GROUPS = {
  Gateway: 'gateway.networking.k8s.io',
  GatewayClass: 'gateway.networking.k8s.io',
  Service: '',
  ServiceEntry: 'networking.istio.io',
};

const targetRef = z
  .strictObject({
    group: z.string().default(''),
    kind: z.enum(['Gateway', 'GatewayClass', 'Service', 'ServiceEntry']),
    name: nonEmptyText,
    namespace: z.string().max(0, "must be left out: a target is always in the policy's namespace").optional(),
  })
  .superRefine(({ group, kind }, context) => {
    if (group.replace(/^core$/, '') !== GROUPS[kind])
      context.addIssue({ code: 'custom', path: ['group'], message: `must be "${GROUPS[kind]}" for a ${kind}` });
  });
export type TargetRef = z.output<typeof targetRef>;

/** The three ways in which a policy says what it applies to. */
export const attachment = {
  selector: selector.optional(),
  targetRef: targetRef.optional(),
  targetRefs: z.array(targetRef).max(16, 'must have at most 16 targets').default([]),
};
export type AttachmentSpec = z.output<z.ZodObject<typeof attachment>>;

export function checkAttachment({ selector, targetRef, targetRefs }: AttachmentSpec, context: z.RefinementCtx): void {
  if ([selector, targetRef, targetRefs[0]].filter(Boolean).length > 1)
    context.addIssue({ code: 'custom', message: 'must have only one of selector, targetRef and targetRefs' });
}
