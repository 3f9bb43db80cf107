import { memoize } from '../collections.js';
import { type Cidr, contains } from './cidr.js';

export type Pattern =
  | { readonly type: 'exact' | 'prefix' | 'suffix'; readonly value: string; readonly ignoreCase?: boolean }
  /** Any value, even an empty one. */
  | { readonly type: 'present' }
  | { readonly type: 'nonEmpty' }
  /** The parts in order, with anything between them. It is not a regex, so that no policy can make matching slow. */
  | { readonly type: 'wildcard'; readonly parts: readonly string[] }
  /** Matches the whole value, in the syntax that RE2 and JavaScript share. `like` is the nearest glob. */
  | { readonly type: 'regex'; readonly value: string; readonly like: string }
  /** A path with `{*}` or `{**}`. */
  | { readonly type: 'template'; readonly value: string }
  | ({ readonly type: 'cidr' } & Cidr);

/** Istio's string match: one asterisk counts, at the start or else at the end. */
export function glob(value: string, ignoreCase?: boolean): Pattern {
  const options = ignoreCase ? { ignoreCase } : {};
  if (value === '*') return { type: 'nonEmpty' };
  if (value.startsWith('*')) return { type: 'suffix', value: value.slice(1), ...options };
  if (value.endsWith('*')) return { type: 'prefix', value: value.slice(0, -1), ...options };
  return { type: 'exact', value, ...options };
}

export function escapeRegex(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

/** What Envoy's URI templates let an operator match: RFC 3986's pchar, which has no brackets. */
const PATH_CHARACTERS = "a-zA-Z0-9._~%!$&'()*+,;:@=\\-";

export function templateRegex(value: string): string {
  const operators: Record<string, string> = { '{*}': `[${PATH_CHARACTERS}]+`, '{**}': `[${PATH_CHARACTERS}/]*` };
  const segments = value
    .split('/')
    .map((segment) => (segment.startsWith('{') ? operators[segment] : escapeRegex(segment)));
  return segments.join('/');
}

const regexOf = memoize(
  ({ type, value }: { type: string; value: string }) =>
    new RegExp(`^(?:${type === 'regex' ? value : templateRegex(value)})$`),
);

export function fits(pattern: Pattern, value: string): boolean {
  switch (pattern.type) {
    case 'present':
      return true;
    case 'nonEmpty':
      return value !== '';
    case 'wildcard':
      return fitsWildcard(pattern.parts, value);
    case 'regex':
    case 'template':
      return regexOf(pattern).test(value);
    case 'cidr':
      return contains(pattern, value);
  }
  const wanted = pattern.ignoreCase ? pattern.value.toLowerCase() : pattern.value;
  const given = pattern.ignoreCase ? value.toLowerCase() : value;
  if (pattern.type === 'exact') return given === wanted;
  return pattern.type === 'prefix' ? given.startsWith(wanted) : given.endsWith(wanted);
}

function fitsWildcard(parts: readonly string[], value: string): boolean {
  const [first = '', last = ''] = [parts[0], parts.at(-1)];
  if (!value.startsWith(first)) return false;
  let position = first.length;
  for (const part of parts.slice(1, -1)) {
    const found = value.indexOf(part, position);
    if (found < 0) return false;
    position = found + part.length;
  }
  return value.length - last.length >= position && value.endsWith(last);
}

/** The nearest glob to an identity's pattern. */
export function asGlob(pattern: Pattern): string {
  if (pattern.type === 'exact') return pattern.value;
  if (pattern.type === 'prefix') return `${pattern.value}*`;
  if (pattern.type === 'regex') return pattern.like;
  return pattern.type === 'wildcard' ? pattern.parts.join('*') : '*';
}
