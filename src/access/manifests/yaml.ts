import { Composer, type CST, type Document, isMap, isNode, isScalar, isSeq, Lexer, Parser } from 'yaml';
import { LIMITS, pastLimit } from './limits.js';
import type { Path } from './manifest.js';

/** Parses one document, and gives up as soon as it is seen to be past a limit. `place` names it in that error. */
export function parseYaml(text: string, place: string): Document.Parsed {
  const parser = new Parser();
  const tokens: CST.Token[] = [];
  let aliases = 0;
  for (const lexeme of new Lexer().lex(text)) {
    for (const token of parser.next(lexeme)) tokens.push(token);
    if (parser.stack.length > LIMITS.depth + 2) throw pastLimit('depth', place);
    if (/^\*[\w-]+$/.test(lexeme) && ++aliases > LIMITS.aliases) throw pastLimit('aliases', place);
  }
  tokens.push(...parser.end());
  // The parser's own search for repeated keys takes quadratic time.
  const [document] = new Composer({ merge: true, uniqueKeys: false, logLevel: 'error' }).compose(tokens, true);
  return document as Document.Parsed;
}

/** The first key that a mapping has twice. Only its last value would count, which in a policy is never meant. */
export function repeatedKey(node: unknown): { key: string; offset: number } | undefined {
  const seen = new Set<string>();
  for (const { key } of isMap(node) ? node.items : []) {
    if (!isScalar(key) || key.source === '<<') continue;
    if (seen.has(String(key.value))) return { key: String(key.value), offset: key.range?.[0] ?? 0 };
    seen.add(String(key.value));
  }
  for (const child of isMap(node) ? node.items.map(({ value }) => value) : isSeq(node) ? node.items : []) {
    const found = repeatedKey(child);
    if (found) return found;
  }
  return undefined;
}

/** Where a field starts, or its nearest ancestor that exists. */
export function offsetOf({ contents }: Document.Parsed, path: Path): number {
  let node: unknown = contents;
  let offset = contents?.range[0] ?? 0;
  for (const step of path) {
    const pair = isMap(node) ? node.items.findLast(({ key }) => String(key) === String(step)) : undefined;
    node = isSeq(node) ? node.items[Number(step)] : pair?.value;
    const start = pair?.key ?? node;
    if (!isNode(start)) break;
    offset = start.range?.[0] ?? offset;
  }
  return offset;
}
