import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const require = createRequire(import.meta.url);

/** A file that ships in this package, found the same way from src/ and from dist/. */
export function packageFile(path: string): string {
  return join(dirname(require.resolve('castellan-ca/package.json')), path);
}

export const VERSION: string = require('castellan-ca/package.json').version;
