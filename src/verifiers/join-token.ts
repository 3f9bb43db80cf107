import { z } from 'zod';
import { attributeRecords } from '../enrolment/attributes.js';
import { newEnrolment } from '../enrolment/enrolments.js';
import { digestOf, isExposed, joinTokens, type StoredToken } from '../enrolment/join-tokens.js';
import { redemption } from '../enrolment/redeem.js';
import type { VerifiedCsr } from '../pki/csr.js';
import { lineageFrom } from '../pki/serial.js';
import { looksLikeJoinToken, parseJoinToken } from '../protocol/join-token.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const joinTokenSettings = z.strictObject({ type: z.literal('join-token') });

const fromStore = <T>(call: () => Promise<T>): Promise<T> =>
  orUnavailable('store_unavailable', 'the join token cannot be checked just now', call);

/** Tokens from `castellan token create`. A use is spent by a key, so a retry with the same key costs nothing. */
export function joinTokenVerifier({ store, clock, trust }: VerifierContext): Verifier {
  const tokens = joinTokens(store);

  function usable(token: StoredToken | undefined, digest: string | undefined): StoredToken {
    if (!token || token.sha256 !== digest) throw refusal('token_unknown', 'this join token is not known here');
    if (token.revoked) throw refusal('token_revoked', 'the join token has been revoked');
    if (isExposed(token, trust()))
      throw refusal('token_revoked', 'the join token was made before an emergency rotation; make a new one');
    if (clock() >= token.expiresAt) throw refusal('token_expired', 'the join token has expired');
    return token;
  }

  return {
    type: 'join-token',
    async verify({ token: text }) {
      if (text === undefined || !looksLikeJoinToken(text)) return undefined;
      const token = parseJoinToken(text);
      if (!token) throw refusal('token_malformed', 'the join token is cut short or mistyped');
      const { name } = token;
      const digest = digestOf(token);
      const { id } = usable((await fromStore(() => tokens.get(name)))?.value, digest);
      const principal = `join-token:${name}`;
      const lineageFor = ({ keyHash }: VerifiedCsr): string => lineageFrom(principal, keyHash);
      const attributes = (await fromStore(() => attributeRecords(store).get(name)))?.value.attributes ?? {};
      const machine = { id, principal, attributes };
      const useBy = (csr: VerifiedCsr) =>
        redemption(store, {
          tokenName: name,
          lineage: lineageFor(csr),
          keyHash: csr.keyHash,
          usable: (stored) => usable(stored, digest),
        });
      return {
        ...machine,
        lineageFor,
        enrolled: true,
        admit: (csr) => fromStore(useBy(csr).check),
        spend: (csr, issuedAt) => fromStore(() => useBy(csr).spend(newEnrolment(machine, csr, issuedAt))),
      };
    },
  };
}
