import { z } from 'zod';
import { TYPE_MESSAGES } from '../runtime/type-messages.js';

type Path = readonly PropertyKey[];

/** The part of JSON Schema that says which keys go where. */
interface Shape {
  readonly properties?: Record<string, Shape>;
  readonly additionalProperties?: Shape | boolean;
  readonly items?: Shape;
  readonly anyOf?: Shape[];
  readonly oneOf?: Shape[];
}

/** One line for each thing that is wrong, with a suggestion for a key that is not known. No line quotes a secret. */
export function describeIssues(issues: readonly z.core.$ZodIssue[], schema: z.ZodType): string[] {
  const root = z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' }) as Shape;
  return issues.flatMap((issue) => {
    if (issue.code !== 'unrecognized_keys') return [`${nameOf(issue.path)}: ${issue.message}`];
    return issue.keys.map((key) => `${nameOf([...issue.path, key])}: unknown key${suggestion(root, issue.path, key)}`);
  });
}

/** Words for the commonest mistakes, where zod's own speak of JavaScript. Undefined keeps zod's. */
export function plainMessage(issue: z.core.$ZodRawIssue): string | undefined {
  if (issue.code === 'invalid_union' && Array.isArray(issue.options)) {
    // A choice that has a default lists `undefined` among its options.
    return `must be one of ${issue.options.filter((option) => option !== undefined).join(', ')}`;
  }
  if (issue.code !== 'invalid_type') return undefined;
  const { expected, input } = issue;
  if (input === undefined) return 'is missing';
  if (input === null) return 'has no value; give one, or remove it';
  return TYPE_MESSAGES[expected];
}

function nameOf(path: Path): string {
  const name = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${String(step)}`)).join('');
  return name.replace(/^\./, '') || 'the top level';
}

function variantsOf(shape: Shape): Shape[] {
  return (shape.anyOf ?? shape.oneOf)?.flatMap(variantsOf) ?? [shape];
}

function keysAt(root: Shape, path: Path): string[] {
  let shapes = variantsOf(root);
  for (const step of path) {
    const children = shapes.map(({ items, properties, additionalProperties }) =>
      typeof step === 'number' ? items : (properties?.[String(step)] ?? additionalProperties),
    );
    shapes = children.flatMap((child) => (typeof child === 'object' ? variantsOf(child) : []));
  }
  return [...new Set(shapes.flatMap(({ properties = {} }) => Object.keys(properties)))];
}

function suggestion(root: Shape, path: Path, key: string): string {
  const known = keysAt(root, path);
  if (known.includes(key)) return ' here; it goes with another mode or type';
  const plain = (text: string): string => text.toLowerCase().replace(/[-_]/g, '').slice(0, 64);
  const [nearest] = known
    .map((name) => ({ name, gap: distance(plain(key), plain(name)) }))
    .sort((a, b) => a.gap - b.gap);
  if (nearest && nearest.gap <= Math.max(2, key.length / 3)) return `; did you mean ${nearest.name}?`;
  const section = keysAt(root, []).find((name) => keysAt(root, [name]).includes(key));
  return section ? `; did you mean ${section}.${key}?` : `; the keys here are ${known.join(', ')}`;
}

/** Levenshtein's. */
function distance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (const [i, letter] of [...a].entries()) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++) {
      next.push(Math.min((row[j] ?? 0) + Number(letter !== b[j]), (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    }
    row = next;
  }
  return row.at(-1) ?? 0;
}
