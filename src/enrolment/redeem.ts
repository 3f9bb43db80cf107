import { refusal } from '../protocol/reasons.js';
import { Refusal } from '../runtime/errors.js';
import type { Store } from '../store/store.js';
import { type Enrolment, enrolments } from './enrolments.js';
import { joinTokens, type StoredToken } from './join-tokens.js';

/** Gives back what a request has spent, when its certificate cannot be delivered after all. */
export type Refund = () => Promise<void>;

/** One key's use of one join token. */
export interface Redemption {
  /** Throws a `Refusal` if `spend` would. It writes nothing. */
  check(): Promise<void>;
  /** Spends the use and enrols the machine. A retry spends nothing more. */
  spend(enrolment: Enrolment): Promise<Refund | undefined>;
}

interface Terms {
  readonly tokenName: string;
  readonly lineage: string;
  readonly keyHash: string;
  /** Throws a `Refusal` unless the token is known, unexpired and not revoked. */
  usable(token: StoredToken | undefined): StoredToken;
}

const spent = (cause?: string): Refusal => refusal('token_spent', 'the join token has been used', { cause });

/**
 * The enrolment is written before the use is spent, so a spent use without one is a machine that was forgotten. A
 * retry writes both records again, and their new versions keep an earlier request from refunding what it relies on.
 */
export function redemption(store: Store, { tokenName, lineage, keyHash, usable }: Terms): Redemption {
  const [tokens, machines] = [joinTokens(store), enrolments(store)];

  function withKey(stored: StoredToken | undefined): StoredToken {
    const token = usable(stored);
    const spentBy = [...new Set([...token.spentBy, keyHash])];
    if (spentBy.length > token.uses) throw spent();
    return { ...token, spentBy };
  }

  async function isRetry(): Promise<boolean> {
    const token = (await tokens.get(tokenName))?.value;
    withKey(token);
    return token?.spentBy.includes(keyHash) ?? false;
  }

  /** A machine that lost the reply is still enrolled, and still has this key. */
  function retrying(machine: Enrolment | undefined): Enrolment {
    if (machine?.keys.includes(keyHash)) return machine;
    throw spent(machine ? 'the machine has moved on to other keys' : 'the machine has been forgotten');
  }

  async function refundUse(): Promise<void> {
    await tokens.update(tokenName, async (token) => {
      if (!token) throw new Error(`join token ${tokenName} has been deleted`);
      const enrolledAgain = await machines.get(lineage);
      return enrolledAgain ? token : { ...token, spentBy: token.spentBy.filter((other) => other !== keyHash) };
    });
  }

  return {
    async check() {
      if (await isRetry()) retrying((await machines.get(lineage))?.value);
    },
    async spend(enrolment) {
      const created = (await isRetry()) ? undefined : await machines.put(lineage, enrolment);
      if (!created) await machines.update(lineage, (machine) => ({ ...retrying(machine), seenAt: enrolment.seenAt }));
      try {
        await tokens.update(tokenName, withKey);
      } catch (error) {
        // After any other error the write may have gone through, and a retry needs the enrolment.
        if (created && error instanceof Refusal) await machines.delete(created);
        throw error;
      }
      return created && (async () => ((await machines.delete(created)) ? refundUse() : undefined));
    },
  };
}
