import { createPublicKey, type KeyObject } from 'node:crypto';
import { type Certificate, readCertificates, writeCertificates } from '../pki/certificate.js';
import { createCsr } from '../pki/create-csr.js';
import { PkiError } from '../pki/error.js';
import type { Names } from '../pki/name-constraints.js';
import { buildPath } from '../pki/path.js';
import { localSigner, writePrivateKey } from '../pki/signer.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { requiredNamesOf } from '../protocol/required-names.js';
import type { CertificateCall, CertificateReply, Client } from './client.js';

/** A workload's key, with a certificate that has been checked against it and against the roots. */
export interface Svid {
  readonly id: SpiffeId;
  readonly key: KeyObject;
  /** The leaf, then its intermediates. */
  readonly chain: readonly [Certificate, ...Certificate[]];
  readonly roots: readonly Certificate[];
}

/** What a client presents to authenticate by this SVID. */
export function clientIdentityOf({ key, chain }: Svid): { key: string; chain: string } {
  return { key: writePrivateKey(key), chain: writeCertificates(chain) };
}

/** Throws unless these make an SVID. It is judged as of its issue, so neither our clock nor its age matters here. */
export function svidOf(key: KeyObject, { chain: pems, roots: rootsPem }: CertificateReply): Svid {
  const chain = readCertificates(pems.join('\n'));
  const roots = readCertificates(rootsPem);
  const [leaf, ...intermediates] = chain;
  if (!leaf.publicKey.equals(createPublicKey(key))) throw new PkiError('the certificate is for another key');
  const [uri, another] = leaf.uris;
  if (leaf.isCa || uri === undefined || another !== undefined)
    throw new PkiError('the certificate is not a leaf with one SPIFFE ID');
  buildPath(leaf, { intermediates, roots, at: (leaf.notBefore + leaf.notAfter) / 2 });
  return { id: parseSpiffeId(uri), key, chain, roots };
}

/** Has `key` certified, and checks the result. */
export async function requestSvid(
  client: Client,
  key: KeyObject,
  call: Omit<CertificateCall, 'csr'> = {},
): Promise<Svid> {
  const ask = async (names?: Names): Promise<CertificateReply> =>
    client.createCertificate({ ...call, csr: await createCsr(localSigner(key), names) });
  const reply = await ask().catch((error: unknown) => {
    const names = requiredNamesOf(error);
    if (!names) throw error;
    return ask(names);
  });
  return svidOf(key, reply);
}
