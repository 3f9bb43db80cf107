import { EnvoyState } from '../../generated/castellan/v1/access.js';
import { withDeadline } from '../../runtime/deadline.js';
import { explain } from '../../runtime/errors.js';
import { MIB, readBody, send } from '../../runtime/http.js';
import { SECOND } from '../../runtime/time.js';
import type { Installed } from './directory.js';

/** What Envoy has made of a config. */
export interface Verdict {
  readonly state: EnvoyState;
  readonly detail: string;
}

export const PENDING: Verdict = { state: EnvoyState.ENVOY_STATE_PENDING, detail: '' };

/** Where Envoy keeps the statistics of each file. It watches the policy only while it has an HTTP listener. */
const SUBSCRIPTIONS = {
  'cds.json': 'cluster_manager.cds',
  'policy.json': 'extension_config_discovery.http_filter.policy',
  'lds.json': 'listener_manager.lds',
};
const WARMING = 'listener_manager.total_listeners_warming';
const STATS = `/stats?format=json&filter=${encodeURIComponent('version_text$|update_(rejected|failure)$|listeners_warming$')}`;

function page<T>(socketPath: string, path: string): Promise<T> {
  return withDeadline(5 * SECOND, async (signal) =>
    JSON.parse(await readBody(await send(`http://envoy${path}`, { socketPath, signal }), 64 * MIB)),
  );
}

/** Asks Envoy's admin interface. Only just after a write can an earlier rejection be taken for one of this config. */
export async function askEnvoy(socket: string, { files }: Installed): Promise<Verdict> {
  try {
    const { stats } = await page<{ stats: { name?: string; value?: string | number }[] }>(socket, STATS);
    const stat = new Map(stats.map(({ name, value }) => [name, value]));
    const behind = Object.entries(SUBSCRIPTIONS).filter(([file, prefix]) => {
      const version = stat.get(`${prefix}.version_text`);
      return version === undefined ? file !== 'policy.json' : version !== files.get(file);
    });
    const [rejected] =
      behind.find(([, prefix]) => stat.get(`${prefix}.update_rejected`) || stat.get(`${prefix}.update_failure`)) ?? [];
    if (!rejected)
      return behind.length > 0 || stat.get(WARMING) ? PENDING : { state: EnvoyState.ENVOY_STATE_ACCEPTED, detail: '' };
    const reason = rejected === 'lds.json' ? await listenerError(socket) : undefined;
    return { state: EnvoyState.ENVOY_STATE_REJECTED, detail: `${rejected}: ${reason ?? "Envoy's log says why"}` };
  } catch (error) {
    return { state: EnvoyState.ENVOY_STATE_UNREACHABLE, detail: explain(error) };
  }
}

async function listenerError(socket: string): Promise<string | undefined> {
  const { configs = [] } = await page<{ configs?: { error_state?: { details?: string } }[] }>(
    socket,
    '/config_dump?resource=dynamic_listeners',
  );
  return configs.map(({ error_state }) => error_state?.details?.slice(0, 500)).find(Boolean);
}
