import type { Crl, CrlEntry } from '../../pki/crl.js';
import { mapInSlices } from '../../runtime/slices.js';

const read = new WeakMap<Crl, Promise<readonly CrlEntry[]>>();

/** They are asked for every second, so each CRL's are read once. */
export function entriesOf(crl: Crl): Promise<readonly CrlEntry[]> {
  const entries = read.get(crl) ?? mapInSlices(crl.entries(), (entry) => entry);
  read.set(crl, entries);
  return entries;
}
