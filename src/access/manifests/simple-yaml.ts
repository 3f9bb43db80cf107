import { LIMITS } from './limits.js';

// Nearly all manifests are in a small part of YAML that can be read line by line, ten times as fast as the whole
// language can. Whatever is outside that part, or wrong, is left to the real parser. A test holds the two to one result.

const KEY = String.raw`(?!null\b|Null\b|NULL\b|True\b|TRUE\b|False\b|FALSE\b|__proto__)[A-Za-z_][\w./-]{0,500}|[1-9]\d{0,8}`;
const QUOTED = String.raw`"[^"\\]*"|'[^']*'`;
const ENTRY = new RegExp(`^(${KEY}):(?: +|$)`);
const FLOW_TOKEN = new RegExp(String.raw` *(?:([[\]{},])|(${KEY}): +|(${QUOTED}|[\w/][\w./*=@-]*))`, 'y');
const WHOLE_SCALAR = new RegExp(String.raw`^(?:${QUOTED}|(?:[\w/$]|--?[A-Za-z])(?:[^:#]|:(?=\S))*)$`);
const WORDS = new Map<string, unknown>(Object.entries({ true: true, false: false, null: null }));
const OTHER_TYPES = /^(?:true|false|null|0o[0-7]+|0x[\da-f]+|\d+(?:\.\d*)?(?:e[-+]?\d+)?)$/i;

class NotSimple {}

function expect(condition: unknown): asserts condition {
  if (!condition) throw new NotSimple();
}

/** The value of a document that is a block mapping or sequence of simple values, or else undefined. */
export function parseSimpleYaml(text: string): unknown {
  if (/[^\n\x20-\x7e]/.test(text)) return undefined;
  const lines = text.split('\n');
  let row = 0;

  /** The indentation of the next line that has content, or -1 at the end. */
  function peek(): number {
    for (; row < lines.length; row++) {
      const indent = (lines[row] as string).search(/\S/);
      if (indent >= 0 && lines[row]?.[indent] !== '#') return indent;
    }
    return -1;
  }
  const isItem = (indent: number): boolean => lines[row]?.startsWith('- ', indent) ?? false;

  function block(indent: number, depth: number): unknown {
    expect(indent >= 0 && depth < LIMITS.depth);
    const value = isItem(indent) ? sequence(indent, depth) : mapping(indent, depth);
    expect(peek() <= indent);
    return value;
  }

  function sequence(indent: number, depth: number): unknown[] {
    const items: unknown[] = [];
    while (peek() === indent && isItem(indent)) {
      const rest = (lines[row] as string).slice(indent + 2);
      if (ENTRY.test(rest)) {
        lines[row] = ' '.repeat(indent + 2) + rest;
        items.push(block(indent + 2, depth + 1));
      } else items.push(inline(rest, indent, depth));
    }
    return items;
  }

  function mapping(indent: number, depth: number): object {
    const fields: Record<string, unknown> = {};
    while (peek() === indent) {
      const line = (lines[row] as string).slice(indent);
      const [start, key] = ENTRY.exec(line) ?? [];
      expect(start && key && !Object.hasOwn(fields, key));
      if (start.length < line.length) fields[key] = inline(line.slice(start.length), indent, depth);
      else {
        row++;
        const next = peek();
        fields[key] = next > indent || (next === indent && isItem(indent)) ? block(next, depth + 1) : null;
      }
    }
    return fields;
  }

  /** A value that starts on the current line. */
  function inline(written: string, indent: number, depth: number): unknown {
    const value = written.trim();
    row++;
    if (value === '|' || value === '|-') return literal(indent, value === '|');
    if (value.startsWith('[') || value.startsWith('{')) return flow(value, depth);
    expect(value.length < 10_000 && WHOLE_SCALAR.test(value));
    return scalar(value);
  }

  function literal(parentIndent: number, keepsNewline: boolean): string {
    const indent = lines[row]?.search(/\S/) ?? -1;
    expect(indent > parentIndent);
    const first = row;
    while ((lines[row]?.search(/\S/) ?? -1) >= indent) row++;
    // A blank line may be the end, or part of the text.
    expect(lines[row]?.trim() || (row === lines.length - 1 && lines[row] === ''));
    return (
      lines
        .slice(first, row)
        .map((line) => line.slice(indent))
        .join('\n') + (keepsNewline ? '\n' : '')
    );
  }

  try {
    const value = block(peek(), 0);
    return peek() < 0 ? value : undefined;
  } catch (error) {
    if (error instanceof NotSimple) return undefined;
    throw error;
  }
}

function scalar(text: string): unknown {
  if (text.startsWith('"') || text.startsWith("'")) return text.slice(1, -1);
  if (WORDS.has(text)) return WORDS.get(text);
  if (/^(?:0|[1-9]\d{0,14})$/.test(text)) return Number(text);
  expect(!OTHER_TYPES.test(text));
  return text;
}

/** `[…]` or `{…}` on one line. */
function flow(text: string, outerDepth: number): unknown {
  FLOW_TOKEN.lastIndex = 0;
  function next(): { mark?: string; key?: string; word?: string } {
    const token = FLOW_TOKEN.exec(text);
    expect(token);
    return { mark: token[1], key: token[2], word: token[3] };
  }
  function value({ mark, word }: ReturnType<typeof next>, depth: number): unknown {
    if (word) return scalar(word);
    expect((mark === '[' || mark === '{') && depth < LIMITS.depth);
    const [items, fields, end] = [[] as unknown[], {} as Record<string, unknown>, mark === '[' ? ']' : '}'];
    for (let token = next(); token.mark !== end; ) {
      if (mark === '[') items.push(value(token, depth + 1));
      else {
        expect(token.key && !Object.hasOwn(fields, token.key));
        fields[token.key] = value(next(), depth + 1);
      }
      token = next();
      expect(token.mark === ',' || token.mark === end);
      if (token.mark === ',') token = next();
    }
    return mark === '[' ? items : fields;
  }
  const result = value(next(), outerDepth + 1);
  expect(FLOW_TOKEN.lastIndex === text.length);
  return result;
}
