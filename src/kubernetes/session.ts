import { Agent } from 'node:https';
import { createSecureContext } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { withDeadline } from '../runtime/deadline.js';
import { singleFlight } from '../runtime/once.js';
import { type Clock, MINUTE, SECOND } from '../runtime/time.js';
import type { Access, ClusterCredentials } from './access.js';

export interface Session extends ClusterCredentials {
  readonly agent: Agent;
}

/** Our credentials, and the open connections that were made with them. */
export interface Sessions {
  /** At most a minute old, unless they cannot be read, or not quickly: then the last good ones serve. */
  current(): Promise<Session>;
  /** Others to try in place of those that the server has refused, if there are any. */
  replace(refused: Session): Promise<Session | undefined>;
  close(): void;
}

/** Shorter than the API server's 90 s, so that it is we who close an idle connection. */
const IDLE = 30 * SECOND;
/** How long a call waits for a routine refresh, which then goes on without it. */
const REFRESH_WAIT = SECOND / 2;

const differ = (a: Session, b: Session): boolean => a.authorization !== b.authorization || a.agent !== b.agent;

export function sessionsOf(access: Access, clock: Clock): Sessions {
  let session: Session | undefined;
  let readAt = 0;
  let refused = false;
  const closing = new AbortController();

  const refresh = singleFlight(async (): Promise<Session> => {
    readAt = clock();
    const request = { refused, signal: closing.signal };
    refused = false;
    const credentials = await access.credentials(request);
    const { servername, ...material } = credentials.tls;
    // A replaced agent's connections finish their calls and then idle out.
    const agent =
      session && isDeepStrictEqual(session.tls, credentials.tls)
        ? session.agent
        : new Agent({
            keepAlive: true,
            timeout: IDLE,
            secureContext: createSecureContext({ ...material, allowPartialTrustChain: material.ca !== undefined }),
            ...(servername && { servername }),
          });
    session = { ...credentials, agent };
    return session;
  });

  return {
    async current() {
      const last = session;
      if (!last) return refresh();
      return Math.abs(clock() - readAt) < MINUTE ? last : withDeadline(REFRESH_WAIT, refresh).catch(() => last);
    },
    async replace(last) {
      if (session && differ(session, last)) return session;
      refused = true;
      const renewed = await refresh();
      return differ(renewed, last) ? renewed : undefined;
    },
    close() {
      closing.abort();
      session?.agent.destroy();
    },
  };
}
