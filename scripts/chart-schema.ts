// `npm run chart:schema` writes the chart's values.schema.json: `config` from the configuration's own schema, and every
// other value from its default in values.yaml. It keeps to draft 7, which Helm 3 and Helm 4 both read.
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { parse } from 'yaml';
import { configJsonSchema } from '../src/config/schema.js';

const CHART = new URL('../deploy/helm/castellan/', import.meta.url);
export const SCHEMA_FILE = fileURLToPath(new URL('values.schema.json', CHART));

interface Schema {
  type?: string | string[];
  const?: unknown;
  enum?: unknown[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  items?: Schema;
  anyOf?: Schema[];
  oneOf?: Schema[];
  [keyword: string]: unknown;
}

function mapValues<From, To>(object: Record<string, From>, map: (value: From, key: string) => To): Record<string, To> {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value, key)]));
}

/** A setting's schema as Helm needs it. Outside lists, a null counts as absent, as in the configuration file. */
function settingSchema(source: Schema, inList: boolean): Schema {
  // Go's regular expressions and formats are not JavaScript's, so those checks are left to the server.
  const { $schema, title, default: _, pattern, format, propertyNames, ...schema } = source;
  const { properties, additionalProperties, required = [], items, anyOf, oneOf } = schema;
  if (oneOf) return taggedUnion(oneOf, inList);
  const child = (setting: Schema, optional: boolean): Schema =>
    optional && !inList ? orNull(settingSchema(setting, inList)) : settingSchema(setting, inList);
  if (properties) schema.properties = mapValues(properties, (setting, key) => child(setting, !required.includes(key)));
  if (typeof additionalProperties === 'object') schema.additionalProperties = child(additionalProperties, true);
  if (items) schema.items = settingSchema(items, true);
  if (anyOf) schema.anyOf = anyOf.map((option) => settingSchema(option, inList));
  return schema;
}

function orNull(schema: Schema): Schema {
  if (schema.anyOf) return { ...schema, anyOf: [...schema.anyOf, { type: 'null' }] };
  const { const: constant, enum: allowed = constant === undefined ? undefined : [constant], type, ...rest } = schema;
  return allowed ? { enum: [...allowed, null] } : { type: type && [type, 'null'].flat(), ...rest };
}

/** With `oneOf`, Helm lists the faults of every variant. With `if`, it lists those of the one that was chosen. */
function taggedUnion(variants: Schema[], inList: boolean): Schema {
  const keys = [...new Set(variants.flatMap(({ properties = {} }) => Object.keys(properties)))];
  const tag = keys.find((key) => variants.every(({ properties }) => properties?.[key]?.const !== undefined));
  if (!tag) return { anyOf: variants.map((variant) => settingSchema(variant, inList)) };

  const tags = variants.map(({ properties }) => properties?.[tag]?.const);
  const cases = variants.map((variant, index) => {
    const schema = settingSchema(variant, inList);
    // A values file that changes the variant removes the settings of the one before by making them null.
    const others = inList ? [] : keys.filter((key) => !schema.properties?.[key]);
    const removed = others.length > 0 && { patternProperties: { [`^(${others.join('|')})$`]: { type: 'null' } } };
    const required = variant.required?.includes(tag) ? [tag] : undefined;
    const chosen = { enum: required ? [tags[index]] : [tags[index], null] };
    // biome-ignore lint/suspicious/noThenProperty: it is JSON Schema's keyword
    return { if: { type: 'object', properties: { [tag]: chosen }, required }, then: { ...schema, ...removed } };
  });
  const hasDefault = cases.some((each) => !each.if.required);
  const properties = { [tag]: { enum: hasDefault ? [...tags, null] : tags } };
  return { type: 'object', properties, required: hasDefault ? undefined : [tag], allOf: cases };
}

function configValueSchema(): Schema {
  const schema = settingSchema(configJsonSchema() as Schema, false);
  // The chart adds the Service's names to these.
  delete schema.properties?.server?.properties?.names?.minItems;
  return schema;
}

/** Templates take any of these as "none", whatever the value's type. */
const EMPTY = [null, '', [], {}];
const unless = (allowed: unknown[], schema: Schema): Schema => ({ if: { enum: allowed }, else: schema });

const STRINGS = unless(EMPTY, { type: 'object', additionalProperties: { type: 'string' } });

/** The values whose defaults say too little. */
const EXCEPTIONS: Record<string, Schema> = {
  config: configValueSchema(),
  resources: unless(EMPTY, { type: 'object' }),
  podSecurityContext: unless(EMPTY, { type: 'object' }),
  'rotate.suspend': unless([null, '', 'true', 'false'], { type: 'boolean' }),
  'image.digest': { type: ['string', 'null'], pattern: '^(sha256:[0-9a-f]{64})?$' },
  'backup.keep': { type: 'integer', minimum: 0 },
  commonLabels: STRINGS,
  commonAnnotations: STRINGS,
  'prometheusRule.labels': STRINGS,
  'dashboard.labels': STRINGS,
  'dashboard.annotations': STRINGS,
};

/** A map with defaults has no other keys, and an empty one takes any. */
function valueSchema(value: unknown, path: string): Schema {
  const exception = EXCEPTIONS[path];
  if (exception) return exception;
  // Not the string "false", which a template takes for true.
  if (typeof value === 'boolean') return unless([null, '', 'true', 0, 1], { type: 'boolean' });
  if (typeof value === 'number') return { type: ['integer', 'string', 'null'], pattern: '^[0-9]*%?$' };
  if (typeof value === 'string') return { type: ['string', 'number', 'null'] };
  if (Array.isArray(value)) return unless(EMPTY, { type: 'array' });
  if (!value) throw new Error(`give ${path} a default in values.yaml that shows its type, such as "" or {}`);
  if (Object.keys(value).length === 0) return unless(EMPTY, { type: 'object' });
  const properties = mapValues({ ...value }, (child, key) => valueSchema(child, path ? `${path}.${key}` : key));
  return { type: 'object', properties, additionalProperties: false };
}

/** Replaces each repeat of an object's schema by a reference to its first place. */
function withReferences(node: unknown, pointer = '#', seen = new Map<string, string>()): unknown {
  if (typeof node !== 'object' || node === null) return node;
  if (Array.isArray(node)) return node.map((item, index) => withReferences(item, `${pointer}/${index}`, seen));
  if ('allOf' in node || 'anyOf' in node || 'additionalProperties' in node) {
    const text = JSON.stringify(node);
    if (seen.has(text)) return { $ref: seen.get(text) };
    seen.set(text, pointer);
  }
  return mapValues({ ...node }, (child, key) => withReferences(child, `${pointer}/${key}`, seen));
}

export function valuesSchema(): unknown {
  const schema = valueSchema(parse(readFileSync(new URL('values.yaml', CHART), 'utf8')), '');
  return withReferences({
    $schema: 'http://json-schema.org/draft-07/schema#',
    $comment: 'Generated by `npm run chart:schema`. Do not edit.',
    ...schema,
    // What a parent chart passes or switches on, and places to keep YAML anchors.
    patternProperties: { '^(global|enabled|tags|exports)$': {}, '^(x-|[._])': {} },
  });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(SCHEMA_FILE, `${JSON.stringify(valuesSchema())}\n`);
}
