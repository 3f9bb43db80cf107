import type { Approved } from '../authority/issuer.js';
import { explain, Refusal } from '../common/errors.js';
import { parseSpiffeId, type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import type { Caller } from '../verifiers/verifier.js';

export interface PolicyOptions {
  readonly trustDomain: string;
  readonly defaultTtl: number;
  readonly maxTtl: number;
  /** The server's own ID and names. Whoever held them could pose as the CA. */
  readonly server: { readonly id: SpiffeId; readonly names: readonly string[] };
}

/** A verified caller's request. A `ttl` of zero asks for the default. */
export interface Application extends Omit<Approved, 'hosts'> {
  readonly caller: Caller;
}

/** Decides which names a caller gets, and for how long. Each method throws a `Refusal` to say no. */
export interface Policy {
  identityFor(caller: Caller, impersonate: string | undefined): Promise<SpiffeId>;
  approve(application: Application): Approved;
  /** For the CA's own controllers, which choose their names themselves. */
  approveOwn(request: Approved): Approved;
}

export function createPolicy({ trustDomain, defaultTtl, maxTtl, server }: PolicyOptions): Policy {
  /** Checked for every caller, so that no verifier, ours or a library user's, can get a stray name signed. */
  function issuable(text: string): SpiffeId {
    let id: SpiffeId;
    try {
      id = parseSpiffeId(text);
    } catch (error) {
      throw new Refusal('denied', 'identity_invalid', 'the identity is not a valid SPIFFE ID', {
        cause: explain(error),
      });
    }
    if (trustDomainOf(id) !== trustDomain) {
      throw new Refusal('denied', 'foreign_trust_domain', `the identity is outside trust domain ${trustDomain}`);
    }
    if (id === server.id) throw new Refusal('denied', 'identity_reserved', "that identity is the CA's own");
    return id;
  }

  const lifetime = (asked: number): number => Math.min(asked > 0 ? asked : defaultTtl, maxTtl);

  return {
    async identityFor(caller, impersonate) {
      const id = issuable(impersonate ?? caller.id);
      if (id === caller.id) return id;
      if (!caller.mayActFor)
        throw new Refusal('denied', 'impersonation_denied', 'this caller may not ask for another identity');
      await caller.mayActFor(id);
      return id;
    },
    approve: ({ id, csr, lineage, ttl, certSigner }) => ({
      id,
      hosts: [],
      csr,
      lineage,
      ttl: lifetime(ttl),
      certSigner,
    }),
    approveOwn: (request) => ({ ...request, id: issuable(request.id), ttl: lifetime(request.ttl) }),
  };
}
