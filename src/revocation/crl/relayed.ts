import { readFile } from 'node:fs/promises';
import { type Crl, readCrls } from '../../pki/crl.js';

export interface CrlFile {
  readonly path: string;
  /** Whether it is an error for the file to be missing. */
  readonly required: boolean;
}

/** Reads the operator's lists. A blank file counts as none, as it does for istiod. Unchanged text is not parsed again. */
export function relayedFrom(files: readonly CrlFile[]): () => Promise<Crl[]> {
  const parsed = new Map<string, { text: string; lists: Crl[] }>();

  async function read({ path, required }: CrlFile): Promise<Crl[]> {
    try {
      const text = await readFile(path, 'utf8');
      const known = parsed.get(path);
      const lists = known?.text === text ? known.lists : text.trim() === '' ? [] : readCrls(text);
      parsed.set(path, { text, lists });
      return lists;
    } catch (cause) {
      if (!required && (cause as NodeJS.ErrnoException).code === 'ENOENT') return [];
      throw new Error(`${path} cannot be used`, { cause });
    }
  }

  return async () => (await Promise.all(files.map(read))).flat();
}
