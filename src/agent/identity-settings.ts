import { UsageError } from '../runtime/errors.js';
import { type AgentSettings, conflictIn, withDefaults } from './settings.js';
import { isWithin } from './within.js';

/** The name of the identity of an agent that has no `identities`. */
export const SOLE_IDENTITY = 'default';

/** Each identity's settings, by name, with the shared ones beneath them. Throws if they conflict. */
export function identitiesOf(settings: AgentSettings): Map<string, AgentSettings> {
  const { identities, http, log, servers, serverName, proxy, caFile, keyType, ttl, ...rest } = settings;
  if (!identities) return new Map([[SOLE_IDENTITY, settings]]);
  const misplaced = Object.entries(rest).flatMap(([key, value]) => (value === undefined ? [] : [key]));
  if (misplaced.length > 0) {
    throw new UsageError(
      `identities cannot share ${misplaced.join(', ')}; set that under each identity, and not at the top, by a flag or by $CASTELLAN_TOKEN`,
    );
  }
  const shared = { servers, serverName, proxy, caFile, keyType, ttl };
  const named = new Map<string, AgentSettings>();
  const owners = new Map<string, string>();
  for (const [name, own] of Object.entries(identities)) {
    const whole = withDefaults(own.out ? { ...shared, ...own } : own);
    const conflict = own.out || own.mounted || own.gateways ? conflictIn(whole) : 'give it a directory as out';
    if (conflict) throw new UsageError(`identities.${name}: ${conflict}`);
    for (const path of pathsWrittenBy(whole)) {
      const owner = owners.get(path) ?? name;
      if (owner !== name) throw new UsageError(`identities ${owner} and ${name} both use ${path}; give each its own`);
      owners.set(path, name);
    }
    named.set(name, whole);
  }
  for (const [name, { sds }] of named) {
    for (const [path, owner] of owners) {
      if (owner !== name && sds?.directories?.some((directory) => isWithin(directory, path)))
        throw new UsageError(`identities.${name}: sds.directories would serve the files of ${owner}, in ${path}`);
    }
  }
  return named;
}

function pathsWrittenBy({ out, sds, workloadApi, envoy, outputs = [] }: AgentSettings): string[] {
  const copies = outputs.map(({ directory }) => directory);
  return [out, ...copies, sds?.socket, workloadApi?.socket, envoy?.directory].filter((path) => path !== undefined);
}
