import { z } from 'zod';
import type { Context } from '../runtime/context.js';
import { repeat } from '../runtime/repeat.js';
import { SECOND } from '../runtime/time.js';
import { VaultError, type VaultRequest, vaultHttp } from './http.js';
import { loginOf } from './login.js';
import type { VaultSettings } from './settings.js';

export type Capability = 'create' | 'read' | 'update' | 'delete';

/**
 * Paths follow `/v1/`, and what comes back is the reply's `data`. A refusal is a {@link VaultError}. A call that
 * times out or meets an outage is made again, so it must be harmless to repeat.
 */
export interface Vault {
  /** Gives undefined if there is nothing at `path`. */
  read(path: string): Promise<unknown>;
  write(path: string, body: object): Promise<unknown>;
  delete(path: string): Promise<void>;
  /** Throws, naming each that is missing, unless the token has these capabilities on these paths. */
  require(needs: Record<string, readonly Capability[]>): Promise<void>;
  close(): Promise<void>;
}

const CAPABILITY_OF = { GET: 'read', POST: 'update', DELETE: 'delete' } as const;

const isForbidden = (error: unknown): boolean => error instanceof VaultError && error.status === 403;

/** Until it is closed, it keeps its token renewed, and reports under `topic` when it cannot. */
export function openVault(
  settings: VaultSettings,
  { clock, problems }: Pick<Context, 'clock' | 'problems'>,
  topic = 'vault',
): Vault {
  const http = vaultHttp(settings);
  const login = loginOf(settings.auth, http, clock);
  // A key store may go days between calls, which is longer than most tokens last.
  const stopRenewing = repeat(SECOND, () => problems.watch(topic, login.renew));

  /** Vault answers 403 both to a dead token and to a live one that lacks a capability. */
  function isLive(token: string): Promise<boolean> {
    return http.send({ method: 'GET', path: 'auth/token/lookup-self', token }).then(
      () => true,
      (error: unknown) => !isForbidden(error),
    );
  }

  async function send(request: VaultRequest, mayLogIn = settings.auth.type === 'kubernetes'): Promise<unknown> {
    const token = await login.token();
    try {
      return (await http.send({ ...request, token })).data;
    } catch (error) {
      if (!isForbidden(error)) throw error;
      if (await isLive(token)) throw lacking([`"${CAPABILITY_OF[request.method]}" on ${request.path}`]);
      if (!mayLogIn) {
        throw new VaultError(
          403,
          `Vault refuses the token for ${request.path}: it has expired, is revoked, belongs to another namespace or lacks the default policy; replace it`,
        );
      }
      login.forget(token);
      return send(request, false);
    }
  }

  return {
    read: (path) =>
      send({ method: 'GET', path }).catch((error: unknown) => {
        if (!(error instanceof VaultError && error.status === 404)) throw error;
      }),
    write: (path, body) => send({ method: 'POST', path, body }),
    delete: async (path) => void (await send({ method: 'DELETE', path })),
    async require(needs) {
      const data = await send({ method: 'POST', path: 'sys/capabilities-self', body: { paths: Object.keys(needs) } });
      const held = z.record(z.string(), z.array(z.string())).parse(data);
      const missing = Object.entries(needs).flatMap(([path, capabilities]) =>
        capabilities
          .filter((capability) => !held[path]?.some((has) => has === capability || has === 'root'))
          .map((capability) => `"${capability}" on ${path}`),
      );
      if (missing.length > 0) throw lacking(missing);
    },
    async close() {
      await stopRenewing();
      http.close();
    },
  };
}

function lacking(missing: readonly string[]): VaultError {
  return new VaultError(403, `the Vault token lacks ${missing.join(', ')}; add that to its policy`);
}
