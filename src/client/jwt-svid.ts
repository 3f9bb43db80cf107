import { Metadata, status } from '@grpc/grpc-js';
import { type GetJwtBundlesResponse, JwtSvidsClient, type MintResponse } from '../generated/castellan/v1/jwt.js';
import { SECOND } from '../runtime/time.js';
import { type CertificateCall, type ClientSettings, channelTo, metadataOf, unary } from './client.js';

export interface JwtSvidCall extends Pick<CertificateCall, 'token' | 'headers'> {
  readonly audiences: readonly string[];
  /** In milliseconds. The default, and the most, is what the CA's rule allows. */
  readonly ttl?: number;
}

const MAX_BUNDLES_BYTES = 32 * 1024 * 1024;
const MAX_UINT32 = 2 ** 32 - 1;

/** Gives a JWT-SVID for the caller's own ID, over a connection of its own. Throws a `Refusal`. */
export async function requestJwtSvid(
  settings: ClientSettings,
  { audiences, ttl = 0, token, headers }: JwtSvidCall,
): Promise<string> {
  const request = { audiences: [...audiences], ttlSeconds: Math.min(MAX_UINT32, Math.ceil(ttl / SECOND)) };
  const metadata = metadataOf(token, headers);
  const grpc = new JwtSvidsClient(...channelTo(settings));
  const reply = await unary<MintResponse>(settings, (options, done) =>
    grpc.mint(request, metadata, options, done),
  ).finally(() => grpc.close());
  return reply.token;
}

/** The keys that verify JWT-SVIDs, the CA's own and its peers'. A CA that lacks the call has none. */
export function fetchJwtBundles(settings: ClientSettings): Promise<GetJwtBundlesResponse> {
  const grpc = new JwtSvidsClient(...channelTo(settings, MAX_BUNDLES_BYTES));
  return unary<GetJwtBundlesResponse>(settings, (options, done) =>
    grpc.getJwtBundles({}, new Metadata(), options, (error, reply) =>
      error?.code === status.UNIMPLEMENTED ? done(null, { bundles: {}, refreshSeconds: 0 }) : done(error, reply),
    ),
  ).finally(() => grpc.close());
}
