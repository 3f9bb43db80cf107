import { hostname } from 'node:os';
import type { Stop } from '../../runtime/repeat.js';
import type { AgentContext } from '../context.js';
import { resolvePermissions } from '../permissions.js';
import type { EnvoySettings, SocketSettings } from '../settings.js';
import { askEnvoy } from './admin.js';
import { adminSocketIn, openEnvoyDirectory } from './directory.js';
import { type EnvoyParts, followEnvoyConfig } from './follow.js';

/** Sets up Envoy's directory with the last config, or one that accepts nothing, and then follows the CA. */
export async function configureEnvoy(
  { directory: path, workload }: EnvoySettings,
  { sds, ...parts }: Pick<EnvoyParts, 'enrolment' | 'identity'> & { readonly sds: SocketSettings },
  context: AgentContext,
): Promise<Stop> {
  const names = { directory: path, sdsSocket: sds.socket, node: workload ?? hostname() };
  const directory = await openEnvoyDirectory(names, await resolvePermissions(sds, 0o660), context);
  return followEnvoyConfig(
    { ...parts, directory, workload, askEnvoy: (installed) => askEnvoy(adminSocketIn(path), installed) },
    context,
  );
}
