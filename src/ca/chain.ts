import { type Certificate, readCertificates } from '../pki/certificate.js';
import { type CaContext, sourcesOf } from './context.js';
import { type Generation, shareAnchor } from './record.js';

/** A generation's CA certificates up to its root, without a delegated issuer. No key store or upstream is asked. */
export async function chainOf(context: CaContext, generation: Generation): Promise<readonly Certificate[]> {
  if (generation.held) return readCertificates(generation.held.chain);
  for (const source of sourcesOf(context)) {
    const snapshot = await source.snapshot?.();
    if (snapshot && shareAnchor(snapshot.generation, generation))
      return snapshot.issuer.path.slice(snapshot.issuer.delegated ? 1 : 0);
  }
  throw new Error('neither authority nor authority.next provides the CA that the store says to sign with');
}
