import type { z } from 'zod';
import { memoize } from '../collections.js';
import { isFields, type Path } from '../manifests/manifest.js';
import { type MtlsMode, peerAuthentication, requestAuthentication } from '../schemas/authentication.js';
import { type AuthorizationRule, authorizationPolicy, authorizationRule } from '../schemas/authorization-policy.js';
import { istioObject } from '../schemas/common.js';
import type { AttachmentSpec } from '../schemas/targets.js';
import type { Attached, AuthorizationPolicy, Mesh, Resource, Rule, Term } from './mesh.js';
import { byAge, type Input, parse, parseAll } from './resources.js';

const GROUP = 'security.istio.io';
export const DRY_RUN = 'istio.io/dry-run';

const KEY_OF_FIELD: Record<string, string> = {
  principals: 'source.principal',
  namespaces: 'source.namespace',
  serviceAccounts: 'source.serviceAccount',
  trustDomains: 'source.trustDomain',
  ipBlocks: 'source.ip',
  remoteIpBlocks: 'remote.ip',
  requestPrincipals: 'request.auth.principal',
  ports: 'destination.port',
  hosts: 'request.host',
  methods: 'request.method',
  paths: 'request.path',
};

type Policies = Pick<Mesh, 'peerAuthentications' | 'requestAuthentications' | 'authorizationPolicies'>;

/** `sourceOf` gives the resource to name in messages, which for a converted policy is the old one. */
export function readPolicies(input: Input, sourceOf: (resource: Resource) => Resource): Policies {
  function attached(resource: Resource, { selector, targetRef, targetRefs = [] }: Partial<AttachmentSpec>): Attached {
    const targets = targetRef ? [targetRef] : targetRefs;
    return {
      resource: sourceOf(resource),
      namespace: resource.namespace,
      selector: selector?.matchLabels ?? {},
      targets,
    };
  }
  const modeOf = (mode: MtlsMode | 'UNSET'): MtlsMode | undefined => (mode === 'UNSET' ? undefined : mode);
  const peers = parseAll(input, GROUP, ['PeerAuthentication'], istioObject(peerAuthentication));
  const tokens = parseAll(input, GROUP, ['RequestAuthentication'], istioObject(requestAuthentication));
  const schema = istioObject(authorizationPolicy);

  function authorizationOf(resource: Resource): AuthorizationPolicy[] {
    const whole = parse(input, resource, schema)?.spec;
    const { spec, indexes } = whole ? { spec: whole, indexes: undefined } : validPart(resource);
    if (!spec) return [];
    const policy = attached(resource, spec);
    return [
      {
        ...policy,
        action: spec.action,
        provider: spec.provider?.name,
        dryRun: /^(1|t|T|true|TRUE|True)$/.test(resource.annotations[DRY_RUN] ?? ''),
        rules: spec.rules.map((rule, index) => ruleOf(rule, indexes?.[index] ?? index)),
        fromRoles: policy.resource.group === 'rbac.istio.io',
      },
    ];
  }

  return {
    peerAuthentications: peers
      .map(([resource, { spec }]) => ({
        ...attached(resource, spec),
        mode: modeOf(spec.mtls.mode),
        ports: new Map(
          Object.entries(spec.portLevelMtls ?? {}).map(([port, { mode }]) => [Number(port), modeOf(mode)]),
        ),
      }))
      .sort(byAge),
    requestAuthentications: tokens.map(([resource, { spec }]) => ({
      ...attached(resource, spec),
      rules: spec.jwtRules,
    })),
    authorizationPolicies: input.resources
      .filter(({ group, kind }) => group === GROUP && kind === 'AuthorizationPolicy')
      .flatMap(authorizationOf),
  };
}

/** A policy without its malformed rules, so that the others are still checked. No verdict rests on it. */
function validPart({ value: { spec } }: Resource): { spec?: z.output<typeof authorizationPolicy>; indexes: number[] } {
  const written: unknown[] = isFields(spec) && Array.isArray(spec.rules) ? spec.rules : [];
  const indexes = [...written.keys()].filter((index) => authorizationRule.safeParse(written[index]).success);
  const rest = isFields(spec) && indexes.length > 0 && { ...spec, rules: indexes.map((index) => written[index]) };
  return { spec: authorizationPolicy.safeParse(rest).data, indexes };
}

function ruleOf({ from = [], to = [], when = [] }: AuthorizationRule, index: number): Rule {
  const path = ['spec', 'rules', index];
  return {
    index,
    path,
    from: from.map(({ source }, i) => entryOf(source, [...path, 'from', i, 'source'])),
    to: to.map(({ operation }, i) => entryOf(operation, [...path, 'to', i, 'operation'])),
    when: when.flatMap(({ key, values, notValues }, i) =>
      [
        { key, values, negated: false, field: key, path: [...path, 'when', i, 'values'] },
        { key, values: notValues, negated: true, field: `${key} notValues`, path: [...path, 'when', i, 'notValues'] },
      ].filter(({ values }) => values.length > 0),
    ),
  };
}

function entryOf(fields: Record<string, string[] | undefined>, path: Path): Term[] {
  return Object.entries(fields).flatMap(([field, values]) => {
    const positive = field.replace(/^not(.)/, (_, first: string) => first.toLowerCase());
    const key = KEY_OF_FIELD[positive];
    return key && values?.length ? { key, values, negated: positive !== field, field, path: [...path, field] } : [];
  });
}

export const termsOf = memoize(({ from, to, when }: Rule): readonly Term[] => [...from.flat(), ...to.flat(), ...when]);

export const isHttpOnly = ({ key }: Term): boolean => key.startsWith('request.');
export const isToken = ({ key }: Term): boolean => key.startsWith('request.auth.');
export const isIdentity = ({ key }: Term): boolean => key.startsWith('source.') && key !== 'source.ip';
