import { Agent } from 'node:https';
import { createSecureContext } from 'node:tls';
import { isDeepStrictEqual } from 'node:util';
import { singleFlight } from '../runtime/once.js';
import { type Clock, MINUTE, SECOND } from '../runtime/time.js';
import type { Access, ClusterCredentials } from './access.js';

export interface Session extends ClusterCredentials {
  readonly agent: Agent;
}

/** Our credentials, and the open connections that were made with them. */
export interface Sessions {
  /** At most a minute old, unless they cannot be read: then the last good ones serve. */
  current(): Promise<Session>;
  /** Reads them now. */
  refresh(): Promise<Session>;
  close(): void;
}

/** Shorter than the API server's 90 s, so that it is we who close an idle connection. */
const IDLE = 30 * SECOND;

export function sessionsOf(access: Access, clock: Clock): Sessions {
  let session: Session | undefined;
  let readAt = 0;

  const refresh = singleFlight(async (): Promise<Session> => {
    readAt = clock();
    const credentials = await access.credentials();
    const { servername, ...material } = credentials.tls;
    // A replaced agent's connections finish their calls and then idle out.
    const agent =
      session && isDeepStrictEqual(session.tls, credentials.tls)
        ? session.agent
        : new Agent({
            keepAlive: true,
            timeout: IDLE,
            secureContext: createSecureContext(material),
            ...(servername && { servername }),
          });
    session = { ...credentials, agent };
    return session;
  });

  return {
    async current() {
      const last = session;
      if (!last) return refresh();
      return Math.abs(clock() - readAt) < MINUTE ? last : refresh().catch(() => last);
    },
    refresh,
    close: () => session?.agent.destroy(),
  };
}
