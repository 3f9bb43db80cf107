import { Metadata, status } from '@grpc/grpc-js';
import {
  AccessClient,
  type GetEnvoyConfigRequest,
  type GetEnvoyConfigResponse,
} from '../generated/castellan/v1/access.js';
import { SECOND } from '../runtime/time.js';
import { type ClientSettings, channelTo, unary } from './client.js';

const MAX_REPLY_BYTES = 64 * 1024 * 1024;
/** The CA holds a call for 25 seconds. */
const WAIT_TIMEOUT = 35 * SECOND;

/** The CA lacks the call, or has not been given a policy to follow. */
export class NotDistributing extends Error {
  override readonly name = 'NotDistributing';

  constructor(server: string) {
    super(
      `${server} does not distribute access policy; set access.directories or access.cluster there and, if it is a release without those settings, upgrade it`,
    );
  }
}

export interface EnvoyConfigClient {
  get(request: GetEnvoyConfigRequest, signal: AbortSignal): Promise<GetEnvoyConfigResponse>;
  close(): void;
}

/** Makes its calls over one connection. `settings` must have an `identity`. */
export function envoyConfigClient(settings: ClientSettings): EnvoyConfigClient {
  const grpc = new AccessClient(...channelTo(settings, MAX_REPLY_BYTES));
  return {
    async get(request, signal) {
      const timeout = request.wait ? WAIT_TIMEOUT : settings.timeout;
      const reply = await unary<GetEnvoyConfigResponse | undefined>({ ...settings, timeout, signal }, (options, done) =>
        grpc.getEnvoyConfig(request, new Metadata(), options, (error, answer) =>
          error?.code === status.UNIMPLEMENTED ? done(null, undefined) : done(error, answer),
        ),
      );
      if (!reply) throw new NotDistributing(settings.server);
      return reply;
    },
    close: () => grpc.close(),
  };
}
