import type { Document } from 'yaml';
import { isRelevantKind } from '../schemas/kinds.js';
import { LIMITS, pastLimit } from './limits.js';
import { isFields, type Manifest, type Origin, type Path, type Source } from './manifest.js';
import { parseSimpleYaml } from './simple-yaml.js';
import { type Fragment, split } from './split.js';
import { offsetOf, parseYaml, repeatedKey } from './yaml.js';

/**
 * Reads YAML or JSON as `helm template`, `kustomize build` and `kubectl get` write it. A document that cannot be read
 * comes back with its `syntaxError`; only input past a limit throws.
 */
export function parseManifests(sources: readonly Source[]): Manifest[] {
  let size = 0;
  for (const { name, text } of sources) {
    size += text.length;
    if (size > LIMITS.inputBytes) throw pastLimit('inputBytes', name);
  }
  return sources.flatMap((source) => {
    if (!source.text.includes('\0')) return [...split(source)].filter(mayMatter).flatMap(parseFragment);
    return [unreadable({ file: source.name, text: '', firstLine: 1 }, 0, 'it is not UTF-8 text; save it as UTF-8')];
  });
}

/** The values of a top-level field, as far as they can be seen without parsing. */
function valuesOf(field: string, { text, listItem }: Fragment): string[] {
  const indent = listItem ? ` {${text.indexOf('-')}}[ -] ` : '';
  return [...text.matchAll(new RegExp(`^${indent}${field}: *(.*)`, 'gm'))].map(([, value = '']) =>
    value.trim().replace(/^["']|["']$/g, ''),
  );
}

/** Secrets, CRDs and the like are most of a chart's bytes, and are never parsed. */
function mayMatter(fragment: Fragment): boolean {
  const [kind = '', ...others] = valuesOf('kind', fragment);
  const isUnrelated = others.length === 0 && /^\w+$/.test(kind) && !isRelevantKind(kind);
  return !isUnrelated || valuesOf('apiVersion', fragment).some((version) => version.includes('istio'));
}

function parseFragment(fragment: Fragment): Manifest[] {
  const { text, file, firstLine } = fragment;
  const place = `${file}:${firstLine}`;
  if (text.length > LIMITS.documentBytes) throw pastLimit('documentBytes', place);
  const isIstio = /apiVersion"? *: *["']?[\w.]{0,40}istio\.io/.test(text);
  const quick = text.startsWith('{') ? parseJson(text, isIstio) : parseSimpleYaml(text);
  if (quick !== undefined) return objectsIn(quick, [], fragment);

  const document = parseYaml(text, place);
  const [error] = document.errors;
  if (error) return [unreadable(fragment, error.pos[0], error.message)];
  const repeated = isIstio && repeatedKey(document.contents);
  if (repeated)
    return [unreadable(fragment, repeated.offset, `the key ${repeated.key} is given twice; is a dash or --- missing?`)];

  let value: unknown;
  try {
    value = document.toJS({ maxAliasCount: LIMITS.aliases });
  } catch (cause) {
    const { message } = cause as Error;
    if (message.startsWith('Excessive alias count')) throw pastLimit('aliases', place);
    return [unreadable(fragment, 0, message)];
  }
  checkExpansion(value, place);
  return objectsIn(value, [], fragment);
}

function parseJson(text: string, keysMustDiffer: boolean): unknown {
  try {
    const value: unknown = JSON.parse(text);
    const keysIn = (json: string): number | undefined => json.match(/"\s*:/g)?.length;
    return keysMustDiffer && keysIn(text) !== keysIn(JSON.stringify(value)) ? undefined : value;
  } catch {
    // The YAML parser says where the fault is, or finds that this is YAML's flow style.
    return undefined;
  }
}

/** Aliases can make a small document deep, large or circular. */
function checkExpansion(root: unknown, place: string): void {
  let values = 0;
  function walk(value: unknown, depth: number): void {
    if (++values > LIMITS.values) throw pastLimit('values', place);
    if (depth > LIMITS.depth) throw pastLimit('depth', place);
    if (typeof value === 'object' && value !== null) for (const child of Object.values(value)) walk(child, depth + 1);
  }
  walk(root, 0);
}

function objectsIn(value: unknown, path: Path, fragment: Fragment): Manifest[] {
  if (Array.isArray(value)) return value.flatMap((item, index) => objectsIn(item, [...path, index], fragment));
  if (!isFields(value)) return [];
  const { kind, apiVersion, items } = value;
  if (typeof kind !== 'string' || !kind.endsWith('List')) return [{ value, origin: originOf(fragment, path) }];
  // The items of a typed list, such as a PodList, may leave their kind out.
  const inherited = kind === 'List' ? {} : { apiVersion, kind: kind.slice(0, -'List'.length) };
  return (Array.isArray(items) ? items : []).flatMap((item, index) =>
    isFields(item) ? objectsIn({ ...inherited, ...item }, [...path, 'items', index], fragment) : [],
  );
}

let lastLocated: { fragment: Fragment; document: Document.Parsed } | undefined;

/** Syntax trees are too large to keep for every document, so the few that are asked about are parsed again. */
function originOf(fragment: Fragment, prefix: Path): Origin {
  function lineOf(path: Path): number {
    if (lastLocated?.fragment !== fragment)
      lastLocated = { fragment, document: parseYaml(fragment.text, fragment.file) };
    return lineAt(fragment, offsetOf(lastLocated.document, [...prefix, ...path]));
  }
  return { file: fragment.file, lineOf };
}

function lineAt({ text, firstLine }: Fragment, offset: number): number {
  return firstLine + text.slice(0, Math.min(offset, text.trimEnd().length)).split('\n').length - 1;
}

function unreadable(fragment: Fragment, offset: number, syntaxError: string): Manifest {
  const { text, file } = fragment;
  const all = (pattern: RegExp): string[] => [...text.matchAll(pattern)].map((match) => match[1] ?? '');
  const kinds = valuesOf('kind', fragment).map((kind) => /^\w+/.exec(kind)?.[0] ?? 'Document');
  const [name] = all(/(?:^[ \t]+|[{,] *)name: *["']?([\w.-]+)/gm);
  const namespaces = all(/(?:^[ \t]+|[{,] *)namespace: *["']?([\w-]+)/gm);
  // With two kinds or two namespaces, it could be either.
  const only = (values: string[]): string | undefined => (new Set(values).size === 1 ? values[0] : undefined);
  return {
    value: { kind: only(kinds), metadata: { name, namespace: only(namespaces) } },
    origin: { file, lineOf: () => lineAt(fragment, offset) },
    syntaxError,
  };
}
