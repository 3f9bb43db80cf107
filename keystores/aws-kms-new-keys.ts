import { setTimeout as sleep } from 'node:timers/promises';
import { isKmsError } from './aws-kms-client.js';
import type { Claims } from './create-once.js';
import type { Warn } from './keystore.js';

/** AWS gives this as the longest that a tag takes to affect authorisation. Our IAM policy grants by tag. */
const PROPAGATION = 5 * 60_000;
/** Few, since a key that is not found may be in previousKeystore. */
const ATTEMPTS_WHILE_UNSEEN = 5;
const PAUSE = 1000;

type Retry = <T>(arn: string, request: () => Promise<T>) => Promise<T>;

/** Repeats requests that fail only because some replica made their key a moment ago. */
export interface NewKeys {
  /** Waits a few seconds for KMS to know of the key. */
  readonly onceVisible: Retry;
  /** Waits for that, and for IAM to know of its tag. */
  readonly onceAuthorised: Retry;
  close(): void;
}

export function newKeys(claims: Claims, warn: Warn): NewKeys {
  let closed = false;
  const isNew = async (arn: string): Promise<boolean> =>
    ((await claims.ageOf(arn).catch(() => undefined)) ?? Infinity) < PROPAGATION;

  function retrying(denials: boolean): Retry {
    return async (arn, request) => {
      let warned = false;
      for (let made = 1; ; made++) {
        try {
          return await request();
        } catch (error) {
          const denied = denials && isKmsError(error, 'AccessDeniedException');
          const unseen =
            made < ATTEMPTS_WHILE_UNSEEN && isKmsError(error, 'NotFoundException', 'KMSInvalidStateException');
          if (closed || !(denied || unseen) || !(await isNew(arn))) throw error;
          if (denied && !warned)
            warn(`waiting for AWS to honour the tag of new key ${arn}, which can take 5 minutes`, error);
          warned ||= denied;
        }
        await sleep(PAUSE);
      }
    };
  }

  return {
    onceVisible: retrying(false),
    onceAuthorised: retrying(true),
    close() {
      closed = true;
    },
  };
}
