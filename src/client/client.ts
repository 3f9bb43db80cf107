import { isIP } from 'node:net';
import { checkServerIdentity, createSecureContext } from 'node:tls';
import {
  type ChannelCredentials,
  type ClientOptions,
  type ClientUnaryCall,
  credentials,
  Metadata,
  type ServiceError,
} from '@grpc/grpc-js';
import { type IstioCertificateResponse, IstioCertificateServiceClient } from '../generated/istio/v1/auth/ca.js';
import { refusal } from '../protocol/reasons.js';
import { formatAddress, parseAddress } from '../runtime/address.js';
import { SECOND } from '../runtime/time.js';
import { parseProxy } from './proxy.js';
import { refusalOf } from './refusal.js';
import { TunnelledCredentials } from './tunnel.js';

export interface ClientSettings {
  /** `HOST:PORT`. */
  readonly server: string;
  /** PEM. The CA's own certificate must chain to one of these. */
  readonly roots: string;
  /** The name to expect in that certificate, if it is not the host of `server`. */
  readonly serverName?: string;
  /** An HTTP proxy to go through, as `http://[USER:PASSWORD@]HOST:PORT`. `$HTTPS_PROXY` and its like are not read. */
  readonly proxy?: string;
  /** A client certificate, as PEM. */
  readonly identity?: { readonly key: string; readonly chain: string };
  /** For each call, in milliseconds. The default is 30 seconds. */
  readonly timeout?: number;
  /** Cancels calls that are under way. */
  readonly signal?: AbortSignal;
}

export interface CertificateCall {
  /** PKCS#10, as PEM. */
  readonly csr: string;
  readonly token?: string;
  /** In milliseconds. The default is the CA's. */
  readonly ttl?: number;
  /** Another ID than the caller's own, where the CA allows that. */
  readonly impersonate?: string;
  readonly certSigner?: string;
  readonly headers?: Readonly<Record<string, string>>;
}

export interface CertificateReply {
  /** PEM, one certificate each: the leaf, then its intermediates. */
  readonly chain: readonly string[];
  /** PEM: every root. */
  readonly roots: string;
}

export interface Client {
  /** Throws a `Refusal` with the CA's reason code. One that could not be reached has the reason `unreachable`. */
  createCertificate(call: CertificateCall): Promise<CertificateReply>;
  close(): void;
}

export const DEFAULT_TIMEOUT = 30 * SECOND;
const MAX_REPLY_BYTES = 1024 * 1024;

/** Options that keep a channel to itself, and off any proxy that the environment names. */
function channelOptions(name: string, maxReplyBytes: number): ClientOptions {
  return {
    'grpc.enable_channelz': 0,
    'grpc.enable_http_proxy': 0,
    'grpc.use_local_subchannel_pool': 1,
    'grpc.service_config_disable_resolution': 1,
    'grpc.max_receive_message_length': maxReplyBytes,
    'grpc.max_reconnect_backoff_ms': 2 * SECOND,
    // This is sent as SNI, which may not be an IP address (RFC 6066, 3).
    'grpc.ssl_target_name_override': isIP(name) ? 'castellan.invalid' : name,
  };
}

type ChannelArguments = [string, ChannelCredentials, ClientOptions];

/** The arguments for a gRPC client that speaks `tls` to the server, directly or through the proxy. */
export function channelWith(
  tls: ChannelCredentials,
  { server, serverName, proxy }: Pick<ClientSettings, 'server' | 'serverName' | 'proxy'>,
  maxReplyBytes = MAX_REPLY_BYTES,
): ChannelArguments {
  const address = parseAddress(server);
  const target = formatAddress(address);
  const options = channelOptions(serverName ?? address.host, maxReplyBytes);
  if (proxy === undefined) return [`dns:${target}`, tls, options];
  const via = parseProxy(proxy);
  const tunnelled = new TunnelledCredentials(tls, via, target);
  return [`dns:${via.address}`, tunnelled, { ...options, 'grpc.default_authority': target }];
}

/** The same, for one that authenticates the CA. */
export function channelTo(settings: ClientSettings, maxReplyBytes = MAX_REPLY_BYTES): ChannelArguments {
  const { server, roots, serverName, identity } = settings;
  const name = serverName ?? parseAddress(server).host;
  // Given no roots, Node would trust the Web's.
  if (roots.trim() === '') throw new Error(`there are no roots to authenticate ${server} by`);
  // As in Go, every certificate in `roots` is a trust anchor. Node alone wants a self-signed one.
  const context = createSecureContext({
    ca: roots,
    allowPartialTrustChain: true,
    ciphers: process.env.GRPC_SSL_CIPHER_SUITES,
    key: identity?.key,
    cert: identity?.chain,
  });
  const tls = credentials.createFromSecureContext(context, {
    checkServerIdentity: (_sni, certificate) => checkServerIdentity(name, certificate),
  });
  return channelWith(tls, settings, maxReplyBytes);
}

/** Makes one call, with a deadline. Its failure becomes a `Refusal`. */
export function unary<T>(
  { server, proxy, timeout = DEFAULT_TIMEOUT, signal }: Pick<ClientSettings, 'server' | 'proxy' | 'timeout' | 'signal'>,
  start: (options: { deadline: number }, done: (error: ServiceError | null, reply: T) => void) => ClientUnaryCall,
): Promise<T> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const cancel = (): void => call.cancel();
    const call = start({ deadline: Date.now() + timeout }, (error, reply) => {
      signal?.removeEventListener('abort', cancel);
      if (error) reject(refusalOf(error, server, proxy));
      else resolve(reply);
    });
    signal?.addEventListener('abort', cancel);
  });
}

/** A client for any server of Istio's CreateCertificate. It connects at first use. */
export function createClient(settings: ClientSettings): Client {
  const grpc = new IstioCertificateServiceClient(...channelTo(settings));
  return {
    async createCertificate({ csr, token, ttl = 0, impersonate, certSigner, headers }) {
      const fields = {
        ...(impersonate && { ImpersonatedIdentity: impersonate }),
        ...(certSigner && { CertSigner: certSigner }),
      };
      const request = { csr, validityDuration: String(Math.ceil(ttl / SECOND)), metadata: fields };
      const { certChain } = await unary<IstioCertificateResponse>(settings, (options, done) =>
        grpc.createCertificate(request, metadataOf(token, headers), options, done),
      );
      const chain = certChain.slice(0, -1);
      if (chain.length > 0) return { chain, roots: certChain.at(-1) ?? '' };
      throw refusal('reply_invalid', `${settings.server} replied without both a leaf and a root`);
    },
    close: () => grpc.close(),
  };
}

export function metadataOf(token: string | undefined, headers: CertificateCall['headers']): Metadata {
  // grpc-js would quote the token in its own error.
  if (token !== undefined && !/^[ -~]*$/.test(token))
    throw new Error('the token holds characters that a header cannot carry');
  const metadata = new Metadata();
  for (const [name, value] of Object.entries(headers ?? {})) metadata.set(name, value);
  if (token !== undefined) metadata.set('authorization', `Bearer ${token}`);
  return metadata;
}
