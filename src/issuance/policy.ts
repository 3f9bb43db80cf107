import type { Approved, LeafRequest } from '../ca/issuers/issuer.js';
import type { VerifiedCsr } from '../pki/csr.js';
import { type Lineage, newLineage } from '../pki/serial.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { refusal } from '../protocol/reasons.js';
import type { Revocations } from '../revocation/follow.js';
import { idInTrustDomain } from '../verifiers/identity.js';
import type { Caller } from '../verifiers/verifier.js';
import { namesOf, type ReservedName } from './names.js';
import { type Rule, ruleFor } from './rules.js';

export interface PolicyOptions {
  readonly trustDomain: string;
  readonly defaultTtl: number;
  readonly maxTtl: number;
  /** Whoever held the server's ID, or one of the reserved names, could pose as the control plane. */
  readonly serverId: SpiffeId;
  reservedNames(id: SpiffeId): readonly ReservedName[];
  /** Those in force now. */
  rules(): readonly Rule[];
  readonly revocations?: Revocations;
}

/** A verified caller's request. A `ttl` of zero asks for the default. */
export interface PolicyRequest extends Omit<LeafRequest, 'hosts' | 'commonName'> {
  readonly caller: Caller;
}

/** Decides which names a caller gets, and for how long. Each method throws a `Refusal` to say no. */
export interface Policy {
  identityFor(caller: Caller, impersonate: string | undefined): Promise<SpiffeId>;
  approve(request: PolicyRequest): Approved;
  /** For the CA's own controllers, which choose their names themselves. */
  approveOwn(request: LeafRequest): Approved;
}

const approved = (request: LeafRequest): Approved => request as Approved;

export function createPolicy(options: PolicyOptions): Policy {
  const { trustDomain, defaultTtl, maxTtl, serverId, reservedNames, rules, revocations } = options;

  /** Checked for every caller, so that no verifier, ours or a library user's, can get a foreign ID signed. */
  function issuable(text: string): SpiffeId {
    const id = idInTrustDomain(text, trustDomain);
    if (id === serverId) throw refusal('identity_reserved', "that identity is the CA's own");
    refuseIfRevoked(id, 'the identity');
    return id;
  }

  function refuseIfRevoked(subject: SpiffeId | Lineage, what: string): void {
    if (revocations?.has(subject)) throw refusal('revoked', `${what} has been revoked`);
  }

  function lifetime(asked: number, rule: Rule | undefined): number {
    return Math.min(
      asked > 0 ? asked : defaultTtl,
      maxTtl,
      rule?.maxTtl ?? maxTtl,
      revocations?.longestTtl() ?? maxTtl,
    );
  }

  return {
    async identityFor(caller, impersonate) {
      refuseIfRevoked(caller.id, "the caller's identity");
      const id = issuable(impersonate ?? caller.id);
      if (id === caller.id || ruleFor(rules(), caller.id)?.mayActFor.some((pattern) => pattern.match(id))) return id;
      if (!caller.mayActFor) throw refusal('impersonation_denied', 'this caller may not ask for another identity');
      await caller.mayActFor(id);
      return id;
    },
    approve({ caller, id, csr, lineage, ttl, certSigner }) {
      refuseIfRevoked(caller.id, "the caller's identity");
      refuseIfRevoked(id, 'the identity');
      refuseIfRevoked(lineage, 'this machine');
      const rule = ruleFor(rules(), id);
      checkKey(csr, rule);
      // A caller's attributes and lineage say nothing about an identity that it acts for.
      const own = id === caller.id;
      const values = rule && { ...(own && caller.attributes), ...rule.id.match(id) };
      const names = values ? namesOf(rule, values, reservedNames(id)) : { hosts: [] };
      return approved({
        id,
        ...names,
        csr,
        lineage: own ? lineage : newLineage(),
        ttl: lifetime(ttl, rule),
        certSigner,
      });
    },
    approveOwn(request) {
      const id = issuable(request.id);
      const rule = ruleFor(rules(), id);
      checkKey(request.csr, rule);
      return approved({ ...request, id, ttl: lifetime(request.ttl, rule) });
    },
  };
}

function checkKey({ keyType, keyFamily }: VerifiedCsr, rule: Rule | undefined): void {
  if (!rule?.keyTypes || rule.keyTypes.some((type) => type === keyType || type === keyFamily)) return;
  throw refusal('key_type_denied', `the key is ${keyType}; policy allows ${rule.keyTypes.join(', ')}`);
}
