import { credentials, Metadata } from '@grpc/grpc-js';
import { formatAddress, parseAddress } from '../common/address.js';
import { type GetRootsResponse, TrustClient } from '../generated/castellan/v1/trust.js';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { channelOptions, DEFAULT_TIMEOUT, refusalOf } from './client.js';

/**
 * The roots that a join token pins, as PEM. They are fetched from a server that is not yet trusted and is told
 * nothing. Only a root with a pinned name and key is kept, and the connection that carries the token must chain to it.
 */
export async function fetchPinnedRoots(server: string, pins: readonly string[]): Promise<string> {
  const address = parseAddress(server);
  const unverified = credentials.createSsl(null, null, null, { rejectUnauthorized: false });
  const grpc = new TrustClient(`dns:${formatAddress(address)}`, unverified, channelOptions(address.host));
  const { roots, formerRoots } = await new Promise<GetRootsResponse>((resolve, reject) => {
    grpc.getRoots({}, new Metadata(), { deadline: Date.now() + DEFAULT_TIMEOUT }, (error, reply) =>
      error ? reject(refusalOf(error, server)) : resolve(reply),
    );
  }).finally(() => grpc.close());

  const pinned = [...roots, ...formerRoots].flatMap(readCertificates).filter(({ caId }) => pins.includes(caId));
  if (pinned.length === 0) {
    throw new Error(`${server} is not the CA that made this token, or no longer has its root; the token was not sent`);
  }
  return writeCertificates(pinned);
}
