import type { RequestListener } from 'node:http';
import type { Agent, AgentOptions, Server } from 'node:https';
import type { ChannelCredentials, ServerCredentials } from '@grpc/grpc-js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { createLog, type Log } from '../runtime/log.js';
import { trackProblems } from '../runtime/problems.js';
import { repeat, type Scheduler } from '../runtime/repeat.js';
import { followFiles } from './files.js';
import { type Grpc, grpcClientCredentials, grpcServerCredentials } from './grpc.js';
import { httpsAgent, httpsServer } from './https.js';
import { type Peers, peerCheck } from './peers.js';

/** Mutual TLS for a service. Each new connection uses the latest certificate and roots, and only `peers` are accepted. */
export interface ServiceIdentity {
  id(): SpiffeId;
  httpsServer(peers: Peers, listener?: RequestListener): Server;
  httpsAgent(peers: Peers, options?: AgentOptions): Agent;
  grpcServerCredentials(grpc: Grpc, peers: Peers): ServerCredentials;
  grpcClientCredentials(grpc: Grpc, peers: Peers): ChannelCredentials;
  /** Stops following the files. */
  close(): Promise<void>;
}

export interface WatchOptions {
  /** Is told when the files go bad, and when they recover. */
  readonly log?: Log;
  readonly scheduler?: Scheduler;
}

/**
 * Follows the identity that an agent keeps in `directory`.
 *
 * @example
 * const identity = await watchIdentity('/var/lib/castellan-agent');
 * identity.httpsServer('spiffe://cluster.local/vm/*', app).listen(8443);
 */
export async function watchIdentity(
  directory: string,
  { log = createLog('info'), scheduler = repeat }: WatchOptions = {},
): Promise<ServiceIdentity> {
  const files = await followFiles(directory, { repeat: scheduler, problems: trackProblems(log) });
  return {
    id: () => files.get().id,
    httpsServer: (peers, listener) => httpsServer(files, peerCheck(peers), listener),
    httpsAgent: (peers, options) => httpsAgent(files, peerCheck(peers), options),
    grpcServerCredentials: (grpc, peers) => grpcServerCredentials(grpc, files, peerCheck(peers)),
    grpcClientCredentials: (grpc, peers) => grpcClientCredentials(grpc, files, peerCheck(peers)),
    close: files.stop,
  };
}
