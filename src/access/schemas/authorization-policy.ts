import { z } from 'zod';
import { parseCidr } from '../rules/cidr.js';
import { nonEmptyText } from './common.js';
import { attachment, checkAttachment } from './targets.js';

const isPort = (value: string): boolean => /^\d+$/.test(value) && Number(value) <= 65535;
const list = (item: z.ZodType<string>) => z.array(item);

const globs = list(nonEmptyText);
const addresses = list(z.string().refine(parseCidr, 'must be an IP address or a CIDR range'));
const ports = list(z.string().refine(isPort, 'must be one port number; ranges, names and wildcards are not allowed'));
const serviceAccounts = list(
  z.string().regex(/^[^*/]+(\/[^*/]+)?$/, 'must be ACCOUNT or NAMESPACE/ACCOUNT, without wildcards'),
).max(16, 'must have at most 16 values');
const trustDomains = list(
  nonEmptyText.regex(/^(\*?[^*/]*|[^*/]*\*)$/, 'must have no slash, and at most one wildcard, at the start or the end'),
);
const paths = list(
  nonEmptyText.superRefine((path, context) => {
    const message = templateFault(path);
    if (message) context.addIssue({ code: 'custom', message });
  }),
);

function templateFault(path: string): string | undefined {
  if (!/[{}]/.test(path)) return undefined;
  const segments = path.split('/');
  const isOperator = (segment: string): boolean => segment === '{*}' || segment === '{**}';
  if (segments.some((segment) => !isOperator(segment) && /[{}*]/.test(segment)))
    return 'may have braces only as {*} or {**}, each a whole segment, and no other asterisk beside them';
  if (segments.filter(isOperator).slice(0, -1).includes('{**}')) return 'must have {**} as its last operator';
  // Istio's validator lets this through, and Envoy cannot load it.
  return path.startsWith('/') ? undefined : 'is a template, so it must start with a slash';
}

const hasValues = (fields: Record<string, readonly string[] | undefined>): boolean =>
  Object.values(fields).some((values) => values?.length);
/** A misspelt field leaves its object empty, which needs no second message. */
const whenWellFormed = { when: ({ issues }: { issues: readonly unknown[] }) => issues.length === 0 };

const source = z
  .strictObject({
    principals: globs,
    notPrincipals: globs,
    requestPrincipals: globs,
    notRequestPrincipals: globs,
    namespaces: globs,
    notNamespaces: globs,
    serviceAccounts,
    notServiceAccounts: serviceAccounts,
    trustDomains,
    notTrustDomains: trustDomains,
    ipBlocks: addresses,
    notIpBlocks: addresses,
    remoteIpBlocks: addresses,
    notRemoteIpBlocks: addresses,
  })
  .partial()
  .refine(hasValues, { error: 'must not be empty; to match every caller, leave `from` out', ...whenWellFormed })
  .refine(
    ({ serviceAccounts, notServiceAccounts, principals, notPrincipals, namespaces, notNamespaces }) =>
      !hasValues({ serviceAccounts, notServiceAccounts }) ||
      !hasValues({ principals, notPrincipals, namespaces, notNamespaces }),
    'must not have serviceAccounts beside principals or namespaces',
  );

const operation = z
  .strictObject({
    hosts: globs,
    notHosts: globs,
    ports,
    notPorts: ports,
    methods: globs,
    notMethods: globs,
    paths,
    notPaths: paths,
  })
  .partial()
  .refine(hasValues, { error: 'must not be empty; to match every request, leave `to` out', ...whenWellFormed });

const VALUES_OF_KEY = new Map<string, z.ZodType<string[]>>([
  ['source.ip', addresses],
  ['remote.ip', addresses],
  ['destination.ip', addresses],
  ['destination.port', ports],
  ['source.serviceAccount', serviceAccounts],
  ['source.trustDomain', trustDomains],
  ['source.namespace', globs],
  ['source.principal', globs],
  ['request.auth.principal', globs],
  ['request.auth.audiences', globs],
  ['request.auth.presenter', globs],
  ['connection.sni', globs],
]);
const INDEXED_KEY = /^(request\.headers|request\.auth\.claims|experimental\.envoy\.filters\.[^[]+)\[.+\]$/;

const condition = z
  .strictObject({ key: z.string(), values: globs.default([]), notValues: globs.default([]) })
  .superRefine(({ key, ...lists }, context) => {
    const refuse = (path: PropertyKey[], message: string): void => context.addIssue({ code: 'custom', path, message });
    const schema = VALUES_OF_KEY.get(key);
    if (!schema && !INDEXED_KEY.test(key)) {
      const known = [...VALUES_OF_KEY.keys(), 'request.headers[NAME]', 'request.auth.claims[NAME]'];
      refuse(['key'], `is ${key}, which Istio does not know; the keys are ${known.join(', ')}`);
    }
    if (!hasValues(lists)) refuse([], 'must have values or notValues');
    for (const [field, values] of Object.entries(lists))
      for (const { path, message } of schema?.safeParse(values).error?.issues ?? []) refuse([field, ...path], message);
  }, whenWellFormed);

const NOT_EMPTY = 'must not be an empty list; leave it out to match everything';

export const authorizationRule = z.strictObject({
  from: z.array(z.strictObject({ source })).min(1, NOT_EMPTY).optional(),
  to: z.array(z.strictObject({ operation })).min(1, NOT_EMPTY).optional(),
  when: z.array(condition).optional(),
});
export type AuthorizationRule = z.output<typeof authorizationRule>;

export const action = z.enum(['ALLOW', 'DENY', 'AUDIT', 'CUSTOM']);
export type Action = z.output<typeof action>;

export const authorizationPolicy = z
  .strictObject({
    ...attachment,
    action: action.default('ALLOW'),
    provider: z.strictObject({ name: nonEmptyText }).optional(),
    rules: z.array(authorizationRule).max(512, 'must have at most 512 rules').default([]),
  })
  .superRefine(checkAttachment)
  .superRefine(({ action, provider, rules }, context) => {
    const refuse = (path: PropertyKey[], message: string): void => context.addIssue({ code: 'custom', path, message });
    if ((action === 'DENY' || action === 'CUSTOM') && rules.length === 0)
      refuse(['action'], `is ${action} with no rules, so it matches nothing; the rule {} matches everything`);
    if (action === 'CUSTOM' && !provider) refuse(['action'], 'is CUSTOM, which needs provider.name');
    if (action !== 'CUSTOM' && provider) refuse(['provider'], 'goes only with the action CUSTOM');
    for (const [index, rule] of action === 'CUSTOM' ? rules.entries() : [])
      if (readsCredentials(rule)) refuse(['rules', index], 'reads an identity or a token, which CUSTOM does not allow');
  }, whenWellFormed);

function readsCredentials({ from = [], when = [] }: AuthorizationRule): boolean {
  return (
    from.some(({ source }) =>
      Object.entries(source).some(([key, values]) => values.length && !/ipBlocks/i.test(key)),
    ) || when.some(({ key }) => /^(source\.(?!ip$)|request\.auth\.)/.test(key))
  );
}
