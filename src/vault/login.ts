import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { singleFlight } from '../runtime/once.js';
import { type Clock, MINUTE, SECOND } from '../runtime/time.js';
import type { VaultHttp } from './http.js';
import type { VaultSettings } from './settings.js';

/** Our Vault token, however it is come by. */
export interface Login {
  token(): Promise<string>;
  /** Vault no longer takes `token`. */
  forget(token: string): void;
  /** Renews the token in use, if half its lease is over. */
  renew(): Promise<void>;
}

const granted = z.object({ client_token: z.string(), lease_duration: z.number(), renewable: z.boolean() });
const lookedUp = z.object({ ttl: z.number(), renewable: z.boolean().default(false) });

const RETRY_PAUSE = MINUTE / 2;

interface Lease {
  readonly token: string;
  /** Unknown for a configured token until it has been looked up. */
  readonly renewable?: boolean;
  readonly renewAt: number;
  /** When a login is due. It is ahead of the expiry, so that no call is sent with a token about to lapse. */
  readonly replaceAt: number;
}

export function loginOf(auth: VaultSettings['auth'], { send }: VaultHttp, clock: Clock): Login {
  let lease: Lease | undefined;

  function leaseOf(token: string, seconds: number, renewable: boolean): Lease {
    const life = seconds === 0 ? Infinity : seconds * SECOND;
    return { token, renewable, renewAt: renewable ? clock() + life / 2 : Infinity, replaceAt: clock() + life * 0.8 };
  }

  const token = singleFlight(async (): Promise<string> => {
    if (auth.type === 'token') {
      const configured = auth.token().trim();
      if (lease?.token !== configured) lease = { token: configured, renewAt: 0, replaceAt: Infinity };
    } else if (!lease || clock() >= lease.replaceAt) {
      try {
        const body = { role: auth.role, jwt: (await readFile(auth.tokenFile, 'utf8')).trim() };
        const grant = granted.parse((await send({ method: 'POST', path: `auth/${auth.mount}/login`, body })).auth);
        lease = leaseOf(grant.client_token, grant.lease_duration, grant.renewable);
      } catch (cause) {
        throw new Error(`cannot log in to Vault at auth/${auth.mount} as role ${auth.role}`, { cause });
      }
    }
    return lease.token;
  });

  async function extend({ token, renewable }: Lease): Promise<Lease> {
    if (renewable === undefined) {
      const found = lookedUp.parse((await send({ method: 'GET', path: 'auth/token/lookup-self', token })).data);
      return leaseOf(token, found.ttl, found.renewable);
    }
    const grant = granted.parse((await send({ method: 'POST', path: 'auth/token/renew-self', token })).auth);
    // At its maximum age a token is granted 0 seconds, which elsewhere means for ever.
    return leaseOf(token, Math.max(1, grant.lease_duration), grant.renewable);
  }

  let failure: { token: string; error: unknown; retryAt: number } | undefined;

  return {
    token,
    forget(refused) {
      if (lease?.token === refused) lease = undefined;
    },
    async renew() {
      if (auth.type === 'token') await token();
      const held = lease;
      if (!held || clock() < held.renewAt) return;
      if (failure?.token === held.token && clock() < failure.retryAt) throw failure.error;
      try {
        const extended = await extend(held);
        if (lease === held) lease = extended;
      } catch (cause) {
        // A login can be made again, at the next call. A configured token cannot.
        if (auth.type === 'kubernetes') {
          if (lease === held) lease = { ...held, renewAt: Infinity };
          return;
        }
        const error = new Error('cannot renew the Vault token', { cause });
        const pause = Math.min(RETRY_PAUSE, Math.abs(held.replaceAt - clock()) / 4 + SECOND);
        failure = { token: held.token, error, retryAt: clock() + pause };
        throw error;
      }
    },
  };
}
