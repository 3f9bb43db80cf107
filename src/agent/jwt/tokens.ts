import { decodeJwt } from 'jose/jwt/decode';
import { requestJwtSvid } from '../../client/jwt-svid.js';
import { clientIdentityOf, type Svid } from '../../client/svid.js';
import { type Clock, MINUTE, SECOND } from '../../runtime/time.js';
import type { Enrolment } from '../identity/enrolment.js';
import { isPermanent } from '../identity/failover.js';

/** Gives a JWT-SVID for the ID of `held`. */
export type JwtSource = (held: Svid, audiences: readonly string[]) => Promise<string>;

interface Minted {
  readonly token: string;
  readonly askedAt: number;
  readonly lifetime: number;
}

/** SPIFFE libraries ask for each request that they make. This is also how long a revocation can go unnoticed. */
const LONGEST_REUSE = MINUTE;
const MAX_KEPT = 100;

/** Has the CA mint them, by the machine's certificate. While the CA is down, a token serves until it expires. */
export function jwtSource(enrolment: Enrolment, clock: Clock): JwtSource {
  const kept = new Map<string, Minted>();
  const minting = new Map<string, Promise<string>>();
  const isYounger = ({ askedAt }: Minted, age: number): boolean => clock() >= askedAt && clock() < askedAt + age;

  async function mint(name: string, held: Svid, audiences: readonly string[]): Promise<string> {
    const identity = clientIdentityOf(held);
    const askedAt = clock();
    try {
      const token = await enrolment.call(held, (ca) => requestJwtSvid({ ...ca, identity }, { audiences }));
      const { iat = 0, exp = 0 } = decodeJwt(token);
      // `iat` is rounded down.
      kept.set(name, { token, askedAt, lifetime: (exp - iat - 1) * SECOND });
      for (const oldest of [...kept.keys()].slice(0, -MAX_KEPT)) kept.delete(oldest);
      return token;
    } catch (error) {
      if (isPermanent(error)) kept.delete(name);
      const earlier = kept.get(name);
      if (earlier && isYounger(earlier, earlier.lifetime)) return earlier.token;
      throw error;
    } finally {
      minting.delete(name);
    }
  }

  return async (held, audiences) => {
    const name = JSON.stringify([held.id, ...audiences.toSorted()]);
    const earlier = kept.get(name);
    if (earlier && isYounger(earlier, Math.min(earlier.lifetime / 2, LONGEST_REUSE))) return earlier.token;
    const pending = minting.get(name) ?? mint(name, held, audiences);
    minting.set(name, pending);
    return pending;
  };
}
