import { unique } from '../collections.js';
import type { AuthorizationPolicy, Rule, Term } from '../model/mesh.js';
import { type Condition, type Match, NEVER } from '../rules/condition.js';
import { type Facts, reduce } from './reduce.js';
import { namesIn } from './request.js';

export function describeRule({ resource }: AuthorizationPolicy, { index }: Rule): string {
  return resource.kind === 'AuthorizationPolicy' ? `rules[${index}] of ${resource.id}` : resource.id;
}

export function describeTerm({ field, values }: Term): string {
  return `${field} [${values.join(', ')}]`;
}

/** A condition in the policy's own words. */
export function describe(condition: Condition, nested = false): string {
  if (condition.type === 'term') return describeTerm(condition.term);
  if (condition.type === 'match') return describeMatch(condition);
  if (condition.type === 'not') return `not ${describe(condition.of, true)}`;
  const parts = unique(condition.of.map((part) => describe(part, part.type !== condition.type)));
  if (parts.length === 0) return condition.type === 'all' ? 'always' : 'never';
  const text = parts.join(condition.type === 'all' ? ' and ' : ' or ');
  return nested && parts.length > 1 ? `(${text})` : text;
}

function describeMatch({ attribute, patterns }: Match): string {
  const values = patterns.map((pattern) => ('value' in pattern ? pattern.value : '*')).join(', ');
  if (attribute.startsWith('provider')) return `approved by ${namesIn(attribute)[0]}`;
  if (attribute === 'connection.protocol') return values.toUpperCase();
  return attribute === 'route' ? `with ${values}` : `${attribute} [${values}]`;
}

/** The fewest terms that keep a condition from holding. Undefined if no change to the call could make it hold. */
export function failingTerms(condition: Condition, facts: Facts): Term[] | undefined {
  if (reduce(condition, facts) !== NEVER) return [];
  if (condition.type === 'term') return [condition.term];
  if (condition.type !== 'all' && condition.type !== 'any') return undefined;
  const parts = condition.of.map((part) => failingTerms(part, facts));
  const possible = parts.filter((terms) => terms !== undefined);
  if (condition.type === 'any') return possible.sort((a, b) => a.length - b.length)[0];
  return possible.length === parts.length ? possible.flat() : undefined;
}
