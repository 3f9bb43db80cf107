import { credentials, Metadata } from '@grpc/grpc-js';
import { type GetRootsResponse, TrustClient } from '../generated/castellan/v1/trust.js';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { refusal } from '../protocol/reasons.js';
import { Refusal } from '../runtime/errors.js';
import { type ClientSettings, channelWith, unary } from './client.js';

/**
 * The roots that a join token pins, as PEM. They are fetched from a server that is not yet trusted and is told
 * nothing. Only a root with a pinned name and key is kept, and the connection that carries the token must chain to it.
 */
export async function fetchPinnedRoots(
  server: string,
  pins: readonly string[],
  options: Pick<ClientSettings, 'proxy' | 'timeout' | 'signal'> = {},
): Promise<string> {
  const unverified = credentials.createSsl(null, null, null, { rejectUnauthorized: false });
  const grpc = new TrustClient(...channelWith(unverified, { server, proxy: options.proxy }));
  const { roots, formerRoots } = await unary<GetRootsResponse>({ ...options, server }, (deadline, done) =>
    grpc.getRoots({}, new Metadata(), deadline, done),
  )
    .catch((cause: unknown) => {
      // The CA shows its roots to all. Anyone may be at this address, so a refusal must not pass for the CA's own.
      if (!(cause instanceof Refusal) || !['unauthenticated', 'denied', 'invalid'].includes(cause.kind)) throw cause;
      throw refusal('unreachable', `${server} does not show its roots, as the CA would`, { cause });
    })
    .finally(() => grpc.close());

  const pinned = [...roots, ...formerRoots].flatMap(readCertificates).filter(({ caId }) => pins.includes(caId));
  if (pinned.length > 0) return writeCertificates(pinned);
  throw refusal(
    'ca_unknown',
    `${server} is not the CA that made this token, or no longer has its root; the token was not sent`,
  );
}
