import { ReplyTooLong } from '../runtime/http.js';
import type { Call, Cluster } from './cluster.js';

export interface Page<T> {
  readonly items: readonly T[];
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
}

const PAGE_SIZE = 500;

/** A collection, a page at a time, so that a large one is never in memory whole. */
export async function* pages<T>(cluster: Cluster, path: string, call: Call = {}): AsyncGenerator<Page<T>> {
  let next: string | undefined;
  let limit = PAGE_SIZE;

  /** Asks for fewer objects if they are large. */
  async function nextPage(): Promise<Page<T>> {
    const query = { ...call.query, limit: String(limit), continue: next };
    try {
      return await cluster.request<Page<T>>('GET', path, { ...call, query });
    } catch (error) {
      if (limit === 1 || !((error as Error).cause instanceof ReplyTooLong)) throw error;
      limit = Math.ceil(limit / 5);
      return nextPage();
    }
  }

  do {
    const page = await nextPage();
    // An empty list of metadata comes as null.
    yield { ...page, items: page.items ?? [] };
    next = page.metadata.continue;
  } while (next);
}

export async function list<T>(cluster: Cluster, path: string, call: Call = {}): Promise<T[]> {
  const items: T[] = [];
  for await (const page of pages<T>(cluster, path, call)) items.push(...page.items);
  return items;
}
