import { realpath } from 'node:fs/promises';
import { basename, dirname, resolve } from 'node:path';
import type { Stop } from '../../runtime/repeat.js';
import type { AgentContext } from '../context.js';
import { withholdExpired } from '../expiry.js';
import { newFeed } from '../identity/feed.js';
import { followMount, LAYOUTS, readMountedFile, type Texts } from '../identity/mounted.js';
import { isWithin } from '../within.js';
import type { Material, SdsSecret } from './secrets.js';

// Istio's `file-cert:CHAIN~KEY` and `file-root:ROOTS`. The caller chooses the paths, and the agent may be able to read
// much that the caller cannot, so only the socket's own identity and the operator's directories are served.

type Paths = Partial<Record<keyof Texts, string>>;

export interface FileSources {
  /** The identity that the socket serves anyway, and where its files are. */
  readonly own?: { readonly directory: string; readonly feed: SdsSecret['feed'] };
  readonly directories: readonly string[];
}

const MAX_FOLLOWED = 256;

/** Gives a function that finds such a secret. It gives undefined for any other name, and for files that are not served. */
export function fileSecrets(
  { own, directories }: FileSources,
  context: AgentContext,
): (name: string) => SdsSecret | undefined {
  const followed = new Map<string, SdsSecret['feed']>();
  let topics = 0;

  const isOwn = (paths: Paths): boolean =>
    LAYOUTS.some((layout) =>
      entriesOf(paths).every(([part, path]) => dirname(path) === own?.directory && basename(path) === layout[part]),
    );
  const isListed = (paths: Paths): boolean =>
    entriesOf(paths).every(([, path]) => directories.some((directory) => isWithin(directory, path)));

  /** Links are followed, as a Kubernetes volume needs, but not out of the directories. */
  async function read(paths: Paths): Promise<Texts> {
    if ([...followed.keys()].indexOf(JSON.stringify(paths)) >= MAX_FOLLOWED)
      throw new Error(`a socket serves at most ${MAX_FOLLOWED} sets of files at a time`);
    const allowed = await Promise.all(directories.map((directory) => realpath(directory).catch(() => directory)));
    const texts: Texts = {};
    for (const [part, path] of entriesOf(paths)) {
      const target = await realpath(path);
      if (!allowed.some((directory) => isWithin(directory, target)))
        throw new Error(`${path} is a link that leads out of sds.directories`);
      texts[part] = await readMountedFile(target, basename(path));
    }
    return texts;
  }

  /** The files are read only while some stream watches them. */
  function feedOf(paths: Paths): SdsSecret['feed'] {
    const key = JSON.stringify(paths);
    const known = followed.get(key);
    if (known) return known;
    const feed = newFeed<Material>();
    const directory = dirname(paths.chain ?? paths.roots ?? '');
    const topic = `sds files ${++topics}`;
    let watchers = 0;
    let following: Promise<Stop> | undefined;
    const lazy: SdsSecret['feed'] = {
      get: feed.get,
      watch(listener) {
        if (watchers++ === 0) {
          followed.set(key, lazy);
          following = followMount(
            { directory, topic, feed, read: () => read(paths), accept: (files) => files },
            context,
          );
        }
        const unwatch = feed.watch(listener);
        return () => {
          unwatch();
          if (--watchers > 0) return;
          followed.delete(key);
          void following?.then((stop) => stop()).then(() => context.problems.forget(topic));
        };
      },
    };
    return lazy;
  }

  return (name) => {
    const paths = parseFileName(name);
    if (!paths) return undefined;
    const feed = isOwn(paths) ? own?.feed : isListed(paths) && feedOf(paths);
    if (!feed) return undefined;
    return withholdExpired({ name, scope: 'workload', part: paths.roots ? 'roots' : 'chain', feed }, context.clock);
  };
}

const entriesOf = (paths: Paths) => Object.entries(paths) as [keyof Texts, string][];

function parseFileName(name: string): Paths | undefined {
  const [, chain, key] = /^file-cert:([^~\0]+)~([^~\0]+)$/.exec(name) ?? [];
  if (chain && key) return { chain: resolve(chain), key: resolve(key) };
  const [, roots] = /^file-root:([^~\0]+)$/.exec(name) ?? [];
  return roots ? { roots: resolve(roots) } : undefined;
}
