import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import { z } from 'zod';
import type { Source } from '../access/manifests/manifest.js';
import { LAST_GOOD_POLICY_KIND } from '../store/bookkeeping.js';
import { recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

/** A directory's files as they were when a server last accepted them. Replicas share it, and it outlasts them. */
export interface LastGood {
  /** Undefined if there are none, or none since this was last read or written here. */
  readIfChanged(): Promise<Source[] | undefined>;
  write(sources: readonly Source[]): Promise<void>;
}

const record = z.strictObject({ directory: z.string(), gzipped: z.base64() });
const files = z.array(z.strictObject({ name: z.string(), text: z.string() }));

export function lastGoodOf(store: Store, directory: string): LastGood {
  const records = recordsOf(store, LAST_GOOD_POLICY_KIND, record);
  const name = createHash('sha256').update(directory).digest('hex');
  let known: string | undefined;
  return {
    async readIfChanged() {
      const stored = await records.get(name);
      if (!stored || stored.version === known) return undefined;
      const text = await promisify(gunzip)(Buffer.from(stored.value.gzipped, 'base64'));
      const sources = files.parse(JSON.parse(text.toString()));
      known = stored.version;
      return sources;
    },
    async write(sources) {
      const gzipped = (await promisify(gzip)(JSON.stringify(sources))).toString('base64');
      const written = await records.update(name, (old) => (old?.gzipped === gzipped ? old : { directory, gzipped }));
      known = written.version;
    },
  };
}
