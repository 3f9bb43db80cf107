import { realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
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
  refuseServingOthers(named);
  return named;
}

/** Throws if one identity's socket would serve a key that only another has been given. */
function refuseServingOthers(named: ReadonlyMap<string, AgentSettings>): void {
  for (const [name, settings] of named) {
    const served = settings.sds?.directories?.map(withLinksResolved) ?? [];
    const own = keyDirectoriesOf(settings).map(withLinksResolved);
    const isExposed = (path: string): boolean =>
      !own.includes(path) && served.some((directory) => isWithin(directory, path) || isWithin(path, directory));
    for (const [owner, theirs] of named) {
      const path = keyDirectoriesOf(theirs).find((each) => isExposed(withLinksResolved(each)));
      if (path)
        throw new UsageError(`identities.${name}: sds.directories would serve the files of ${owner}, in ${path}`);
    }
  }
}

function keyDirectoriesOf({ out, mounted, gateways = {}, outputs = [] }: AgentSettings): string[] {
  const copies = outputs.map(({ directory }) => directory);
  return [out, mounted, ...Object.values(gateways), ...copies].filter((path) => path !== undefined);
}

/** The end of `path` need not exist yet. */
function withLinksResolved(path: string): string {
  try {
    return realpathSync(path);
  } catch {
    return path === dirname(path) ? path : join(withLinksResolved(dirname(path)), basename(path));
  }
}

function pathsWrittenBy({ out, sds, workloadApi, envoy, outputs = [] }: AgentSettings): string[] {
  const copies = outputs.map(({ directory }) => directory);
  return [out, ...copies, sds?.socket, workloadApi?.socket, envoy?.directory].filter((path) => path !== undefined);
}
