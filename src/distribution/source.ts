import type { Source } from '../access/manifests/manifest.js';

/** Somewhere that manifests come from. */
export interface PolicySource {
  readonly name: string;
  /** Looks for a change. Throws for as long as something is wrong. */
  poll(): Promise<void>;
  /** The last good manifests: the same array until they change. Undefined while there have been none. */
  current(): readonly Source[] | undefined;
  stop?(): Promise<void>;
}
