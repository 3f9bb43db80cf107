/** An attribute is, or is not, one of some values. They may be globs. */
export interface Comparison {
  readonly attribute: string;
  readonly values: readonly string[];
  readonly negated: boolean;
}

const ATTRIBUTE = String.raw`\(?\s*([a-z_.]+(?:\["[^"]+"\])?)(?:\s*\|\s*(?:"[^"]*"|ip\("[^"]*"\)))?\s*\)?`;
const EQUALITY = new RegExp(`^${ATTRIBUTE}\\s*(==|!=)\\s*(?:"([^"*]*)"|ip\\("([^"]*)"\\)|(\\d+))$`);
const MATCH = new RegExp(`^match\\(${ATTRIBUTE},\\s*"([^"]*)"\\)(?:\\s*==\\s*(true|false))?$`);
const AFFIX = new RegExp(`^${ATTRIBUTE}\\.(startsWith|endsWith)\\("([^"*]*)"\\)$`);
const MAX_LENGTH = 2000;

/** The attribute that an expression reads, such as `source.ip | ip("0.0.0.0")`, without its default. */
export function parseAttribute(expression: string): string | undefined {
  return new RegExp(`^${ATTRIBUTE}$`).exec(expression.trim().slice(0, MAX_LENGTH))?.[1];
}

/** A rule's `match` as alternatives, each all of its comparisons. Undefined if it is anything more than that. */
export function parseMatch(expression: string): Comparison[][] | undefined {
  if (expression.length > MAX_LENGTH) return undefined;
  if (['', 'true'].includes(expression.trim())) return [[]];
  const alternatives = expression
    .split('||')
    .map((alternative) => unwrap(alternative).split('&&').map(parseComparison));
  return alternatives.every((comparisons): comparisons is Comparison[] => !comparisons.includes(undefined))
    ? alternatives
    : undefined;
}

/** Takes off parentheses that enclose the whole text. */
function unwrap(text: string): string {
  return /^\(([^()]*(?:\([^()]*\)[^()]*)*)\)$/.exec(text.trim())?.[1]?.trim() ?? text.trim();
}

function parseComparison(written: string): Comparison | undefined {
  const text = unwrap(written).replace(/\s+/g, ' ');
  // Half of a bracketed group would change the meaning of the whole.
  if (text.split('(').length !== text.split(')').length) return undefined;
  const [, left, operator, ...literals] = EQUALITY.exec(text) ?? [];
  if (left) return { attribute: left, values: [literals.join('')], negated: operator === '!=' };
  const [, matched, pattern = '', truth] = MATCH.exec(text) ?? [];
  if (matched) return { attribute: matched, values: [pattern], negated: truth === 'false' };
  const [, affixed, method, affix] = AFFIX.exec(text) ?? [];
  return affixed
    ? { attribute: affixed, values: [method === 'startsWith' ? `${affix}*` : `*${affix}`], negated: false }
    : undefined;
}
