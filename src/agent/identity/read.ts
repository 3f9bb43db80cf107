import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Svid, svidOf } from '../../client/svid.js';
import { readPrivateKey } from '../../pki/signer.js';
import { SVID_FILES } from './directory.js';

/** The SVID in a directory that an agent may be working in. It takes no lock, and writes nothing. */
export function readIdentity(directory: string): Promise<Svid> {
  const text = (name: string): Promise<string> => readFile(join(directory, name), 'utf8');
  async function read(): Promise<Svid> {
    const key = readPrivateKey(await text(SVID_FILES.key));
    return svidOf(key, { chain: [await text(SVID_FILES.chain)], roots: await text(SVID_FILES.roots) });
  }
  // A renewal may have come between two of the files.
  return read().catch(read);
}
