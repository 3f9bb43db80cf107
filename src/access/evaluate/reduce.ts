import { ALWAYS, type Attribute, all, any, type Condition, isSettled, NEVER, not } from '../rules/condition.js';
import { fits } from '../rules/pattern.js';

/** An attribute's values: none if the call does not have it, and undefined if that is not known. */
export type Facts = (attribute: Attribute) => readonly string[] | undefined;

/**
 * Evaluates as far as the facts go. The result is `ALWAYS`, `NEVER`, or the part of the condition that they leave open:
 * the third truth value carries its own reason.
 */
export function reduce(condition: Condition, facts: Facts): Condition {
  switch (condition.type) {
    case 'match': {
      const values = facts(condition.attribute);
      if (!values) return condition;
      return values.some((value) => condition.patterns.some((pattern) => fits(pattern, value))) ? ALWAYS : NEVER;
    }
    case 'not':
      return not(reduce(condition.of, facts));
    case 'term': {
      const of = reduce(condition.of, facts);
      return isSettled(of) ? of : { ...condition, of };
    }
  }
  const decisive = condition.type === 'all' ? NEVER : ALWAYS;
  const parts: Condition[] = [];
  for (const part of condition.of) {
    const reduced = reduce(part, facts);
    if (reduced === decisive) return decisive;
    parts.push(reduced);
  }
  return condition.type === 'all' ? all(parts) : any(parts);
}

/** The facts of which only these are known. */
export function knowing(known: Partial<Record<Attribute, readonly string[]>>): Facts {
  return (attribute) => known[attribute];
}
