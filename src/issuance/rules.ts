import { z } from 'zod';
import { KEY_TYPES } from '../pki/signer.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { idPattern, parseIdPattern } from '../protocol/id-pattern.js';
import type { Template } from '../protocol/template.js';
import { explain } from '../runtime/errors.js';
import { duration, parsed } from '../runtime/settings.js';
import { formatDuration } from '../runtime/time.js';
import { commonNameTemplate, dnsNameTemplate, ipAddressTemplate, type NameTemplates, namesOf } from './names.js';

const rule = z.strictObject({
  id: parsed(parseIdPattern),
  maxTtl: duration().optional(),
  keyTypes: z
    .array(z.enum([...KEY_TYPES, 'RSA', 'Ed25519']))
    .min(1)
    .optional(),
  dnsNames: z.array(parsed(dnsNameTemplate)).default([]),
  ipAddresses: z.array(parsed(ipAddressTemplate)).default([]),
  commonName: parsed(commonNameTemplate).optional(),
  mayActFor: z.array(idPattern).default([]),
});

export const policySettings = z.array(rule);

export type Rule = z.output<typeof rule>;

/** The first whose pattern matches an ID applies to it. */
export function ruleFor(rules: readonly Rule[], id: SpiffeId): Rule | undefined {
  return rules.find((rule) => rule.id.match(id));
}

interface RuleContext {
  readonly trustDomain: string;
  readonly certificates: { readonly maxTtl: number };
  readonly server: { readonly names: readonly string[] };
  readonly authority: { readonly mode: string; readonly next?: { readonly mode: string } };
  readonly policy: readonly Rule[];
}

const isFixed = ({ names }: Template): boolean => names.length === 0;

/** Reports what is wrong with the rules in the light of the other settings. */
export function checkRules(config: RuleContext, context: Pick<z.RefinementCtx, 'addIssue'>): void {
  const { trustDomain, certificates, server, authority, policy } = config;
  for (const [index, { id, maxTtl = 0, dnsNames, ipAddresses, commonName, mayActFor }] of policy.entries()) {
    const fault = (key: string, message: string): void =>
      context.addIssue({ code: 'custom', path: ['policy', index, key], message });
    if (id.trustDomain !== trustDomain) fault('id', `must be in trust domain ${trustDomain}`);
    if (mayActFor.some((pattern) => pattern.trustDomain !== trustDomain)) {
      fault('mayActFor', `must be in trust domain ${trustDomain}`);
    }
    if (maxTtl > certificates.maxTtl) {
      fault('maxTtl', `is above certificates.maxTtl, which is ${formatDuration(certificates.maxTtl)}; raise that too`);
    }
    if (commonName && [authority.mode, authority.next?.mode].includes('ra')) {
      fault('commonName', 'cannot be set by an RA, which forwards only CSRs with no subject; use mode intermediate');
    }
    function checkFixed(key: keyof NameTemplates, templates: Partial<NameTemplates>): void {
      try {
        namesOf({ dnsNames: [], ipAddresses: [], ...templates }, {}, server.names);
      } catch (error) {
        fault(key, explain(error));
      }
    }
    checkFixed('dnsNames', { dnsNames: dnsNames.filter(isFixed) });
    checkFixed('ipAddresses', { ipAddresses: ipAddresses.filter(isFixed) });
    if (commonName && isFixed(commonName)) checkFixed('commonName', { commonName });
  }
}
