import { createPublicKey } from 'node:crypto';
import { z } from 'zod';
import { type Certificate, readCertificates, writeCertificates } from '../pki/certificate.js';
import { ANY_USAGE, SERVER_AUTH } from '../pki/extensions.js';
import { earliestExpiry } from '../pki/path.js';
import { readPrivateKey, writePrivateKey } from '../pki/signer.js';
import { path } from '../runtime/settings.js';
import { type Clock, formatTime } from '../runtime/time.js';
import { watchedFiles } from '../runtime/watched-files.js';
import type { ServingSource } from './serving-certificate.js';

export const servingFilesSettings = z.strictObject({ chain: path, key: path });

/** A serving certificate that someone else renews. It throws while the files are bad, and the last good one stays. */
export function fromFiles(files: z.output<typeof servingFilesSettings>, clock: Clock): ServingSource {
  return watchedFiles([files.chain, files.key], (chainText, keyText) => {
    const certificates = reading(files.chain, () => readCertificates(chainText));
    const key = reading(files.key, () => readPrivateKey(keyText));
    const publicKey = createPublicKey(key);
    const newestFirst = certificates.sort((a, b) => b.notAfter - a.notAfter);
    const leaf = newestFirst.find((certificate) => certificate.publicKey.equals(publicKey));
    if (!leaf) throw new Error(`${files.key} is not the key of any certificate in ${files.chain}; supply a pair`);
    const chain = inOrder(leaf, newestFirst);
    const fault = faultOf(leaf, chain, clock());
    if (fault) throw new Error(`the certificate in ${files.chain} ${fault}; replace it`);
    return { key: writePrivateKey(key), cert: writeCertificates(chain), notAfter: earliestExpiry(chain) };
  });
}

function reading<T>(file: string, parse: () => T): T {
  try {
    return parse();
  } catch (cause) {
    throw new Error(`${file} cannot be used`, { cause });
  }
}

/** TLS wants the leaf first and each issuer after it, whatever order the file has. */
function inOrder(leaf: Certificate, pool: readonly Certificate[]): Certificate[] {
  const rest = pool.filter((certificate) => certificate !== leaf);
  const issuer = rest.find(({ subject, publicKey }) => subject.equals(leaf.issuer) && leaf.isSignedBy(publicKey));
  return issuer ? [leaf, ...inOrder(issuer, rest)] : [leaf];
}

function faultOf(leaf: Certificate, chain: readonly Certificate[], now: number): string | undefined {
  const { hosts, notBefore, extendedKeyUsage = [ANY_USAGE] } = leaf;
  if (earliestExpiry(chain) <= now) return `expired at ${formatTime(earliestExpiry(chain))}`;
  if (notBefore > now) return `is not valid until ${formatTime(notBefore)}`;
  if (hosts.length === 0) return 'has no DNS name or IP address among its alternative names';
  if (!extendedKeyUsage.some((usage) => usage === SERVER_AUTH || usage === ANY_USAGE)) return 'is not for serverAuth';
  return undefined;
}
