import type { Converted, Resource } from '../model/mesh.js';
import type { Labels } from '../schemas/common.js';
import type { OldJwt, OldPolicy, StringMatch } from '../schemas/old-kinds.js';
import { type Context, entryOf, ifAny, selectorOf } from './context.js';

/** Where a Policy's origins applied. With no ports, on all. */
export interface TokenScope {
  readonly namespace: string;
  readonly name: string;
  readonly selector: Labels;
  readonly ports: readonly number[];
}

/** A RequestAuthentication verifies tokens, and a DENY makes them mandatory, which `origins` did by default. */
export function convertOrigins(
  { notes }: Context,
  resource: Resource,
  spec: OldPolicy,
  scopes: readonly TokenScope[],
): Converted[] {
  const from = { resource, path: ['spec', 'origins'] };
  const changed = (message: string): number => notes.push({ type: 'changed', ...from, message });
  const origins = spec.origins.map(({ jwt }) => jwt);
  const triggers = origins.flatMap(({ triggerRules }) => triggerRules);
  if (
    triggers.some(({ includedPaths, excludedPaths }) => [...includedPaths, ...excludedPaths].some(({ regex }) => regex))
  ) {
    const message =
      'a trigger rule has a regex, which has no equivalent, so a token is required on more paths; list them, or use a {*} template';
    notes.push({ type: 'lost', ...from, message, scope: scopes });
  }
  if (triggers.length > 0) changed('a bad token is now refused on every path, even where none is required');
  if (triggers.length > 0 && origins.length > 1)
    changed("a token from any of its issuers is now accepted on each issuer's paths");
  if (!spec.originIsOptional) changed('a request without a token now gets 403, not 401');
  if (spec.principalBinding !== 'USE_ORIGIN')
    changed(
      "request.auth.principal was the peer's identity here, and is now the token's; rules that meant the peer need source.principal",
    );

  const everywhere = origins.some(({ triggerRules }) => triggerRules.length === 0);
  const operations = (everywhere ? [{ includedPaths: [], excludedPaths: [] }] : triggers).map(
    ({ includedPaths, excludedPaths }) => ({
      paths: includedPaths.some(({ regex }) => regex) ? [] : includedPaths.flatMap(globOf),
      notPaths: excludedPaths.flatMap(globOf),
    }),
  );

  return scopes.flatMap(({ namespace, name, selector: labels, ports }): Converted[] => {
    const selector = selectorOf(labels);
    const verifying: Converted = {
      from,
      kind: 'RequestAuthentication',
      namespace,
      name,
      spec: { selector, jwtRules: origins.map(jwtRuleOf) },
    };
    if (spec.originIsOptional) return [verifying];
    const rules = operations.map((operation) => ({
      from: entryOf('source', { notRequestPrincipals: ['*'] }),
      to: entryOf('operation', { ports: ports.map(String), ...operation }),
    }));
    return [
      verifying,
      {
        from,
        kind: 'AuthorizationPolicy',
        namespace,
        name: `${name}-require-token`,
        spec: { selector, action: 'DENY', rules },
      },
    ];
  });
}

function globOf({ exact, prefix, suffix }: StringMatch): string[] {
  if (exact) return [exact];
  return prefix ? [`${prefix}*`] : suffix ? [`*${suffix}`] : [];
}

function jwtRuleOf({ issuer, audiences, jwksUri, jwks, jwtHeaders, jwtParams }: OldJwt): object {
  return {
    issuer,
    audiences: ifAny(audiences),
    jwksUri: (!jwks && jwksUri) || undefined,
    jwks: jwks || undefined,
    fromHeaders: ifAny(
      jwtHeaders.map((name) => (/^authorization$/i.test(name) ? { name, prefix: 'Bearer ' } : { name })),
    ),
    fromParams: ifAny(jwtParams),
    forwardOriginalToken: true,
  };
}
