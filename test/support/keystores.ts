import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratch } from './directory.js';
import { openTestCore } from './embedded.js';

/** Gives a function that opens the key store with these settings as one more replica of one CA. */
export function replicasOf(keystore: () => object, extensions: Parameters<typeof openTestCore>[1] = {}) {
  const dataDir = scratch();
  return async () => (await openTestCore({ dataDir, keystore: keystore() }, extensions)).keys.preferred();
}

/** The files beneath `directory` that hold a private key, as PEM or as the DER of a P-256 key. */
export function filesWithKeys(directory: string) {
  const marks = [Buffer.from('PRIVATE KEY'), Buffer.from('0201010420', 'hex')];
  return readdirSync(directory, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => join(entry.parentPath, entry.name))
    .filter((file) => marks.some((mark) => readFileSync(file).includes(mark)));
}
