import { readFile } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';

/**
 * Gives what `load` makes of some files: the same object until they change. They are read at each call and compared by
 * content, which sees edits, renames and Kubernetes' symlink swaps. A file that is half written can be valid, so a
 * change counts only once two calls agree on it.
 */
export function watched<C, T>(read: () => Promise<C>, load: (content: C) => T | Promise<T>): () => Promise<T> {
  let lastRead: C | undefined;
  let loaded: { content: C; value: T } | undefined;

  return async () => {
    const content = await read();
    const settled = isDeepStrictEqual(content, lastRead);
    lastRead = content;
    if (!loaded || (settled && !isDeepStrictEqual(content, loaded.content))) {
      loaded = { content, value: await load(content) };
    }
    return loaded.value;
  };
}

/** {@link watched} for text files that must all exist. */
export function watchedFiles<T>(paths: readonly string[], load: (...texts: string[]) => T): () => Promise<T> {
  const readAll = (): Promise<string[]> => Promise.all(paths.map(readText));
  return watched(readAll, (texts) => load(...texts));
}

function readText(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((cause: unknown) => {
    throw new Error(`cannot read ${path}`, { cause });
  });
}
