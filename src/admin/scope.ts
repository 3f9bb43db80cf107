import { refusal } from '../protocol/reasons.js';

/** Whether a caller may see and change what belongs to this SPIFFE ID. Only an enroller has one. */
export type Scope = (id: string) => boolean;

/**
 * Throws a `Refusal` if there is a scope and `id` is outside it. What does not exist has no `id` and gets the same
 * answer, so that an enroller cannot tell it from what is another's.
 */
export function requireInScope(scope: Scope | undefined, id: string | undefined, what: string): void {
  if (!scope || (id !== undefined && scope(id))) return;
  throw refusal(
    'scope_denied',
    `${what} is not within this enroller's patterns, or could do more than the enroller can; ask an operator`,
  );
}
