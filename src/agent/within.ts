import { sep } from 'node:path';

/** Whether `path` is `directory` or beneath it. Both are absolute. */
export const isWithin = (directory: string, path: string): boolean =>
  `${path}${sep}`.startsWith(directory.endsWith(sep) ? directory : `${directory}${sep}`);
