import type { Term } from '../model/mesh.js';
import type { Pattern } from './pattern.js';

/**
 * What a proxy can see of a call. `source.principal` is the whole SPIFFE ID, and header names are in lower case.
 * The last three are no proxy's: they stand for what the manifests leave open.
 */
export type Attribute =
  | 'source.principal'
  | 'source.namespace'
  | 'source.ip'
  | 'remote.ip'
  | 'destination.ip'
  | 'destination.port'
  | 'connection.sni'
  | 'request.host'
  | 'request.method'
  | 'request.path'
  | `request.headers[${string}]`
  | `request.auth.claims[${string}]`
  | `experimental.${string}`
  | 'connection.protocol'
  | 'route'
  | `provider[${string}]`;

/** The tree that every kind of proxy's rules become. It is all that an evaluator or a compiler has to understand. */
export type Condition =
  | { readonly type: 'all' | 'any'; readonly of: readonly Condition[] }
  | { readonly type: 'not'; readonly of: Condition }
  /** Holds if the attribute is there and fits any of the patterns. */
  | { readonly type: 'match'; readonly attribute: Attribute; readonly patterns: readonly Pattern[] }
  /** Means just what `of` means, and says which field of a policy it came from. */
  | { readonly type: 'term'; readonly term: Term; readonly of: Condition };

export type Match = Extract<Condition, { type: 'match' }>;

export const ALWAYS: Condition = { type: 'all', of: [] };
export const NEVER: Condition = { type: 'any', of: [] };

function join(type: 'all' | 'any', neutral: Condition, decisive: Condition, parts: readonly Condition[]): Condition {
  if (parts.includes(decisive)) return decisive;
  const of = parts.filter((part) => part !== neutral);
  return of.length > 1 ? { type, of } : (of[0] ?? neutral);
}

// These fold constants, so a condition that is settled is `ALWAYS` or `NEVER` itself.

export const all = (parts: readonly Condition[]): Condition => join('all', ALWAYS, NEVER, parts);
export const any = (parts: readonly Condition[]): Condition => join('any', NEVER, ALWAYS, parts);

export function not(of: Condition): Condition {
  if (isSettled(of)) return of === ALWAYS ? NEVER : ALWAYS;
  return of.type === 'not' ? of.of : { type: 'not', of };
}

export function match(attribute: Attribute, patterns: readonly Pattern[]): Condition {
  return { type: 'match', attribute, patterns };
}

export function equals(attribute: Attribute, value: string): Condition {
  return match(attribute, [{ type: 'exact', value }]);
}

/** A term's own condition, given the one under which any of its values matches. */
export function fromTerm(term: Term, anyValue: Condition): Condition {
  return { type: 'term', term, of: term.negated ? not(anyValue) : anyValue };
}

export function isSettled(condition: Condition): boolean {
  return condition === ALWAYS || condition === NEVER;
}

export function matchesIn(condition: Condition, found: Match[] = []): Match[] {
  if (condition.type === 'match') found.push(condition);
  else if (condition.type === 'not' || condition.type === 'term') matchesIn(condition.of, found);
  else for (const part of condition.of) matchesIn(part, found);
  return found;
}

/** The same condition with some of its terms taken to be something else. */
export function replaceTerms(condition: Condition, replace: (term: Term) => Condition | undefined): Condition {
  if (condition.type === 'match') return condition;
  if (condition.type === 'term') return replace(condition.term) ?? condition;
  if (condition.type === 'not') return not(replaceTerms(condition.of, replace));
  return (condition.type === 'all' ? all : any)(condition.of.map((part) => replaceTerms(part, replace)));
}

/** Equal for conditions that are built alike, wherever they are written. */
export function keyOf(condition: Condition): string {
  if (condition.type === 'match') return condition.attribute + JSON.stringify(condition.patterns);
  if (condition.type === 'term') return keyOf(condition.of);
  if (condition.type === 'not') return `not(${keyOf(condition.of)})`;
  return `${condition.type}(${condition.of.map(keyOf).sort()})`;
}
