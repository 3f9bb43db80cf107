import { readFile } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';

/**
 * Gives what `load` makes of some text files: the same object until they change. They are read at each call and
 * compared by content, which sees edits, renames and Kubernetes' symlink swaps. A file that is half written can be
 * valid, so a change counts only once two calls agree on it.
 */
export function watchedFiles<T>(paths: readonly string[], load: (...texts: string[]) => T): () => Promise<T> {
  let lastRead: string[] | undefined;
  let loaded: { texts: string[]; value: T } | undefined;

  return async () => {
    const texts = await Promise.all(paths.map(readText));
    const settled = isDeepStrictEqual(texts, lastRead);
    lastRead = texts;
    if (!loaded || (settled && !isDeepStrictEqual(texts, loaded.texts))) loaded = { texts, value: load(...texts) };
    return loaded.value;
  };
}

function readText(path: string): Promise<string> {
  return readFile(path, 'utf8').catch((cause: unknown) => {
    throw new Error(`cannot read ${path}`, { cause });
  });
}
