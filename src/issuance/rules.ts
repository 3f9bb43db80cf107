import { isIP } from 'node:net';
import { z } from 'zod';
import { parseHostName } from '../pki/names.js';
import { KEY_TYPES } from '../pki/signer.js';
import { idPattern, parseIdPattern } from '../protocol/id-pattern.js';
import { refusal } from '../protocol/reasons.js';
import { parseTemplate, type Template } from '../protocol/template.js';
import { explain } from '../runtime/errors.js';
import { duration, parsed } from '../runtime/settings.js';
import { formatDuration } from '../runtime/time.js';

function parseDnsName(text: string): string {
  const name = parseHostName(text);
  if (isIP(name)) throw new Error(`${name} is an IP address, not a DNS name`);
  return name;
}

const rule = z.strictObject({
  id: parsed(parseIdPattern),
  maxTtl: duration().optional(),
  keyTypes: z
    .array(z.enum([...KEY_TYPES, 'RSA', 'Ed25519']))
    .min(1)
    .optional(),
  dnsNames: z.array(parsed((text) => parseTemplate(text, '.', parseDnsName))).default([]),
  mayActFor: z.array(idPattern).default([]),
});

export const policySettings = z.array(rule);

export type Rule = z.output<typeof rule>;

/** Whether a client that looks for one of these names would accept the other. */
function overlap(a: string, b: string): boolean {
  const wildcardOver = (name: string): string => name.replace(/^[^.]+/, '*');
  return a === b || a === wildcardOver(b) || b === wildcardOver(a);
}

/** A name from another CA's certificate may be in any case, and some clients honour a wildcard such as `ca*`. */
const normalised = (name: string): string =>
  name
    .toLowerCase()
    .replace(/\.$/, '')
    .replace(/^[^.]*\*[^.]*/, '*');

/** A host name of the control plane, or a pattern for those that are not known in advance. */
export type ReservedName = string | RegExp;

const passesFor = (name: string, own: ReservedName): boolean =>
  own instanceof RegExp ? own.test(name) : overlap(name, normalised(own));

/** In lower case only, or two IDs that differ by case would share a name. */
const isLabel = (value: string): boolean => /^[a-z0-9-]+$/.test(value);

/** Fills in a rule's DNS names. Throws a `Refusal` if one cannot be made, or could pass for one of `reserved`. */
export function dnsNamesOf(
  templates: readonly Template[],
  values: Readonly<Record<string, string>>,
  reserved: readonly ReservedName[],
): string[] {
  let names: string[];
  try {
    names = templates.map((template) => parseDnsName(template.fill(values, isLabel)));
  } catch (cause) {
    throw refusal('dns_name_invalid', 'policy cannot make a DNS name for this identity', { cause });
  }
  const taken = names.find((name) => reserved.some((own) => passesFor(name, own)));
  if (taken) throw refusal('dns_name_reserved', `${taken} would let its holder pose as the CA or istiod`);
  return [...new Set(names)];
}

interface RuleContext {
  readonly trustDomain: string;
  readonly certificates: { readonly maxTtl: number };
  readonly server: { readonly names: readonly string[] };
  readonly policy: readonly Rule[];
}

/** Reports what is wrong with the rules in the light of the other settings. */
export function checkRules(config: RuleContext, context: Pick<z.RefinementCtx, 'addIssue'>): void {
  const { trustDomain, certificates, server, policy } = config;
  for (const [index, { id, maxTtl = 0, dnsNames, mayActFor }] of policy.entries()) {
    const fault = (key: string, message: string): void =>
      context.addIssue({ code: 'custom', path: ['policy', index, key], message });
    if (id.trustDomain !== trustDomain) fault('id', `must be in trust domain ${trustDomain}`);
    if (mayActFor.some((pattern) => pattern.trustDomain !== trustDomain)) {
      fault('mayActFor', `must be in trust domain ${trustDomain}`);
    }
    if (maxTtl > certificates.maxTtl) {
      fault('maxTtl', `is above certificates.maxTtl, which is ${formatDuration(certificates.maxTtl)}; raise that too`);
    }
    try {
      const fixed = dnsNames.filter(({ names }) => names.length === 0);
      dnsNamesOf(fixed, {}, server.names);
    } catch (error) {
      fault('dnsNames', explain(error));
    }
  }
}
