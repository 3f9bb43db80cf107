import type { Authority } from '../../src/ca/authority.js';
import type { Approved, LeafRequest } from '../../src/ca/issuers/issuer.js';
import { orUnavailable, refusal } from '../../src/protocol/reasons.js';
import { Refusal } from '../../src/runtime/errors.js';
import type { Authenticated } from '../../src/verifiers/authenticator.js';
import type { Caller } from '../../src/verifiers/verifier.js';

// Compiled by misuse.test.ts, and never run.

export function signing(authority: Authority, request: LeafRequest, approved: Approved) {
  authority.issue(approved);
  // @ts-expect-error Policy has not seen it.
  authority.issue(request);
  // @ts-expect-error It was changed after policy saw it.
  authority.issue({ ...approved, id: request.id });
}

export function serving(serve: (caller: Authenticated) => void, caller: Caller, authenticated: Authenticated) {
  serve(authenticated);
  // @ts-expect-error A verifier's caller may be revoked, or hold a spent token.
  serve({ ...caller, verifier: 'join-token' });
  // @ts-expect-error It was changed after it was checked.
  serve({ ...authenticated, id: caller.id });
}

export function refusing() {
  new Refusal('denied', 'any code from a custom verifier', '');
  // @ts-expect-error It is not in the catalogue.
  refusal('token_expird', '');
  // @ts-expect-error An outage needs a code of that kind.
  orUnavailable('revoked', '', async () => {});
}
