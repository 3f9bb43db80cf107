import { Metadata, status } from '@grpc/grpc-js';
import { FederationClient, type GetBundlesResponse } from '../generated/castellan/v1/federation.js';
import { type ClientSettings, channelTo, unary } from './client.js';

const MAX_REPLY_BYTES = 32 * 1024 * 1024;

/** The roots of the trust domains that the CA federates with. A CA that lacks the call federates with none. */
export function fetchFederatedBundles(settings: ClientSettings): Promise<GetBundlesResponse> {
  const grpc = new FederationClient(...channelTo(settings, MAX_REPLY_BYTES));
  return unary<GetBundlesResponse>(settings, (options, done) =>
    grpc.getBundles({}, new Metadata(), options, (error, reply) =>
      error?.code === status.UNIMPLEMENTED ? done(null, { bundles: {}, refreshSeconds: 0 }) : done(error, reply),
    ),
  ).finally(() => grpc.close());
}
