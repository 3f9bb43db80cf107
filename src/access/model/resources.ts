import { isDeepStrictEqual } from 'node:util';
import type { z } from 'zod';
import { type Fields, isFields, type Manifest } from '../manifests/manifest.js';
import { nearest } from '../nearest.js';
import { metadata } from '../schemas/common.js';
import { CLUSTER_SCOPED_KINDS, isRelevantKind, NETWORKING_KINDS, POLICY_KINDS } from '../schemas/kinds.js';
import { validate, withoutNulls } from '../schemas/validate.js';
import type { Problem, Resource } from './mesh.js';

const GROUP_OF_KIND = new Map<string, string>([
  ...POLICY_KINDS.map((kind) => [kind, 'security.istio.io'] as const),
  ...NETWORKING_KINDS.map((kind) => [kind, 'networking.istio.io'] as const),
]);

const METADATA_FIELDS = ['name', 'namespace', 'labels', 'annotations'];

/** In these a null means something: `mtls:` alone is STRICT. */
const OLD_GROUPS = ['authentication.istio.io'];

/** The objects of the input, and what is wrong with them. */
export interface Input {
  readonly resources: readonly Resource[];
  readonly problems: Problem[];
}

/** Names each object. Of two with one name the later stands, as after `kubectl apply`. */
export function readResources(manifests: readonly Manifest[], defaultNamespace: string): Input {
  const resources = new Map<string, Resource>();
  const problems: Problem[] = [];
  for (const manifest of manifests) {
    const resource = resourceOf(manifest, defaultNamespace, problems);
    if (!resource) continue;
    const key = `${resource.group}/${resource.id}`;
    const earlier = resources.get(key);
    if (earlier && isPatch(resource)) continue;
    if (earlier && !isDeepStrictEqual(earlier.value, resource.value))
      problems.push({ type: 'duplicate', resource, message: `it replaces another in ${earlier.origin.file}` });
    resources.set(key, resource);
  }
  return { resources: [...resources.values()], problems };
}

/** A kustomize patch that sets only the number of replicas, say, names a controller without being it. */
function isPatch({ group, value }: Resource): boolean {
  return group === 'apps' && !(isFields(value.spec) && value.spec.template);
}

function resourceOf(manifest: Manifest, defaultNamespace: string, problems: Problem[]): Resource | undefined {
  const { origin, syntaxError } = manifest;
  const apiVersion = String(manifest.value.apiVersion ?? '');
  const group = apiVersion.includes('/') ? (apiVersion.split('/')[0] ?? '') : '';
  const kind = kindOf(manifest.value) ?? (syntaxError || group.endsWith('istio.io') ? 'Document' : '');
  if (!syntaxError && !isRelevantKind(kind) && !group.endsWith('istio.io')) return undefined;

  const value = OLD_GROUPS.includes(group) ? manifest.value : (withoutNulls(manifest.value) as Fields);
  const { data, issues } = validate(metadata, withoutNulls(value.metadata ?? {}));
  const { labels, annotations, ownerReferences, ...names } = data ?? metadata.parse(namesOnly(value.metadata));
  const name = names.name ?? names.generateName ?? (kind === 'Document' ? origin.file.replace(/.*[\\/]/s, '') : '');
  const isUnscoped = CLUSTER_SCOPED_KINDS.includes(kind) || (kind === 'Document' && !names.namespace);
  const namespace = isUnscoped ? '' : names.namespace || defaultNamespace;
  const createdAt = Date.parse(names.creationTimestamp ?? '') || undefined;
  const id = `${kind}/${namespace}/${name}`;
  const owner = ownerReferences[0];
  const resource = { id, group, kind, namespace, name, labels, annotations, createdAt, owner, value, origin };

  const faults = issues.map(({ path, message }) => ({ path: ['metadata', ...path], message: `metadata.${message}` }));
  const typeFault = syntaxError ? undefined : slipIn(resource);
  if (typeFault) faults.push(typeFault);
  if (!syntaxError && !/^[a-z0-9-]*$/.test(kind === 'Namespace' ? name : namespace))
    problems.push({
      type: 'invalid',
      resource,
      path: ['metadata'],
      message: "a namespace's name has only lower-case letters, digits and hyphens",
    });
  if (syntaxError) problems.push({ type: 'syntax', resource, message: syntaxError });
  else for (const fault of faults) problems.push({ type: 'invalid', resource, ...fault });
  return syntaxError || faults.length > 0 ? undefined : resource;
}

function namesOnly(fields: unknown): Fields {
  const entries = Object.entries(isFields(fields) ? fields : {});
  return Object.fromEntries(entries.filter(([key, value]) => /^name(space)?$/.test(key) && typeof value === 'string'));
}

/** A mesh config, alone or in a chart's values, has no kind of its own. */
function kindOf(value: Fields): string | undefined {
  if (typeof value.kind === 'string') return value.kind;
  const keys = ['meshConfig', 'trustDomainAliases', 'rootNamespace', 'enableAutoMtls', 'extensionProviders'];
  const isConfig = [...keys, 'trustDomain', 'pathNormalization', 'meshMTLS'].some((key) => key in value);
  return isConfig ? 'MeshConfig' : undefined;
}

function slipIn({ group, kind, name, value }: Resource): { path: string[]; message: string } | undefined {
  const expected = GROUP_OF_KIND.get(kind);
  // Other projects have kinds of the same names, in groups of their own.
  const isOurs = group === '' || group.includes('istio') || nearest(group, [expected ?? '']);
  if (expected && group !== expected && isOurs)
    return { path: ['apiVersion'], message: `apiVersion is not Istio's; did you mean ${expected}/v1?` };
  const fields = expected === group && isFields(value.metadata) ? Object.keys(value.metadata) : [];
  for (const field of fields.filter((each) => !METADATA_FIELDS.includes(each))) {
    const meant = nearest(field, METADATA_FIELDS);
    if (meant)
      return { path: ['metadata', field], message: `metadata.${field} is not a field; did you mean ${meant}?` };
  }
  if (expected === group && !name) return { path: ['metadata'], message: 'metadata.name is missing' };
  if (expected || isRelevantKind(kind) || !/^(security|networking)\.istio\.io$/.test(group)) return undefined;
  const meant = nearest(kind, GROUP_OF_KIND.keys());
  if (!meant && group !== 'security.istio.io') return undefined;
  const what = kind === 'Document' ? 'kind is missing' : `${group} has no kind ${kind}`;
  return { path: ['kind'], message: meant ? `${what}; did you mean ${meant}?` : what };
}

/** The resources of some kinds that are valid, each with its parsed form. The others become problems. */
export function parseAll<T>(
  input: Input,
  group: string | RegExp,
  kinds: readonly string[],
  schema: z.ZodType<T>,
): [Resource, T][] {
  const inGroup = (resource: Resource): boolean =>
    typeof group === 'string' ? resource.group === group : group.test(resource.group);
  return input.resources.flatMap((resource): [Resource, T][] => {
    const parsed = kinds.includes(resource.kind) && inGroup(resource) && parse(input, resource, schema);
    return parsed ? [[resource, parsed]] : [];
  });
}

export function parse<T>(
  input: Input,
  resource: Resource,
  schema: z.ZodType<T>,
  value: unknown = resource.value,
): T | undefined {
  const { data, issues } = validate(schema, value);
  for (const { path, message, unknownField } of issues)
    input.problems.push({ type: unknownField ? 'unknown-field' : 'invalid', resource, path, message });
  return data;
}

/** Istio's order for settling a conflict: the oldest first, then by name. */
export function byAge({ resource: a }: { resource: Resource }, { resource: b }: { resource: Resource }): number {
  // What has no timestamp is yet to be created.
  const [first, second] = [a.createdAt ?? Number.MAX_VALUE, b.createdAt ?? Number.MAX_VALUE];
  return first - second || Number(a.name > b.name) - Number(a.name < b.name);
}
