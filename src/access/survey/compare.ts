import { unique } from '../collections.js';
import type { Outcome } from '../evaluate/outcome.js';
import type { Request } from '../evaluate/request.js';
import { readsToken, requestOf, satisfy, withValidToken } from '../evaluate/satisfy.js';
import { all, type Condition, keyOf, NEVER, not } from '../rules/condition.js';

export type Effect = 'breaks' | 'opens' | 'uncertain' | 'loses-mtls' | 'gains-mtls';

/** How a call's outcome differs, with a request that shows each difference. */
export function compare(before: Outcome, after: Outcome): { effect: Effect; request: Request }[] {
  const doubtsOf = ({ doubts }: Outcome): string =>
    unique(
      doubts.map(
        ({ text, place }) =>
          text + JSON.stringify(place?.resource.group.endsWith('istio.io') && place.resource.value.spec),
      ),
    )
      .sort()
      .join();
  const isSure = before.doubts.length + after.doubts.length === 0;
  // An unknown that is the same on both sides, such as a mesh-wide EnvoyFilter, must not drown what did change.
  if (!isSure && doubtsOf(before) !== doubtsOf(after)) return [{ effect: 'uncertain', request: {} }];

  const needsToken = readsToken(before.allowedWhen) || readsToken(after.allowedWhen);
  const exactly = ({ allowedWhen, validToken }: Outcome): Condition =>
    needsToken ? withValidToken(allowedWhen, validToken) : allowedWhen;
  const [old, current] = [exactly(before), exactly(after)];
  const differences: [Effect, Condition][] =
    keyOf(old) === keyOf(current)
      ? []
      : [
          ['breaks', all([old, not(current)])],
          ['opens', all([current, not(old)])],
        ];
  if (before.mtls !== after.mtls && old !== NEVER && current !== NEVER)
    differences.push([after.mtls ? 'gains-mtls' : 'loses-mtls', all([old, current])]);

  return differences.flatMap(([effect, condition]) => {
    const witness = satisfy(condition);
    if (witness === 'none') return [];
    return witness === 'gave up'
      ? { effect: 'uncertain' as const, request: {} }
      : { effect, request: requestOf(witness) };
  });
}
