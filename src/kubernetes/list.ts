import type { Call, Cluster } from './cluster.js';

export interface Page<T> {
  readonly items: readonly T[];
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
}

const PAGE_SIZE = '500';

/** A collection, a page at a time, so that a large one is never in memory whole. */
export async function* pages<T>(cluster: Cluster, path: string, call: Call = {}): AsyncGenerator<Page<T>> {
  let next: string | undefined;
  do {
    const query = { ...call.query, limit: PAGE_SIZE, continue: next };
    const page = await cluster.request<Page<T>>('GET', path, { ...call, query });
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
