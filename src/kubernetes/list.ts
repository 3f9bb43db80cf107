import { MIB, ReplyTooLong } from '../runtime/http.js';
import type { Call, Cluster } from './cluster.js';

export interface Page<T> {
  readonly items: readonly T[];
  readonly metadata: { readonly resourceVersion: string; readonly continue?: string };
}

/** A page is parsed in one turn of the event loop, so after the first, each is asked to be about `PAGE_BYTES` long. */
const FIRST_PAGE = 50;
const LARGEST_PAGE = 500;
const PAGE_BYTES = MIB / 2;
const SAMPLE_EVERY = 10;

/** How many objects like these make a page. */
function pageSizeFor(items: readonly unknown[]): number {
  const sample = items.filter((_, index) => index % SAMPLE_EVERY === 0);
  return Math.min(LARGEST_PAGE, Math.ceil((PAGE_BYTES * sample.length) / JSON.stringify(sample).length));
}

/** A collection, a page at a time, so that a large one is never in memory whole. */
export async function* pages<T>(cluster: Cluster, path: string, call: Call = {}): AsyncGenerator<Page<T>> {
  let next: string | undefined;
  let limit = FIRST_PAGE;

  /** Asks for fewer objects if the reply is too long to read at all. */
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
    const items = page.items ?? [];
    yield { ...page, items };
    next = page.metadata.continue;
    if (next && items.length > 0) limit = pageSizeFor(items);
  } while (next);
}

export async function list<T>(cluster: Cluster, path: string, call: Call = {}): Promise<T[]> {
  const items: T[] = [];
  for await (const page of pages<T>(cluster, path, call)) items.push(...page.items);
  return items;
}
