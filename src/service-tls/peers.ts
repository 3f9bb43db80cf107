import type { Socket } from 'node:net';
import { type PeerCertificate, TLSSocket } from 'node:tls';
import { parseCertificate } from '../pki/certificate.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { idPattern } from '../protocol/id-pattern.js';
import { UsageError } from '../runtime/errors.js';

/** SPIFFE IDs, in which `*` stands for one segment and a final `**` for one or more. */
export type Peers = string | readonly string[];

/** Gives what is wrong with a peer's certificate, whose chain TLS has verified. */
export type PeerCheck = (certificate: PeerCertificate | undefined) => Error | undefined;

/** A gRPC call, as a server's handler gets it. */
interface ServerCall {
  getAuthContext(): { readonly sslPeerCertificate?: PeerCertificate } | null;
}

/** X509-SVID, 5.2. */
function idIn(certificate: PeerCertificate | undefined): SpiffeId {
  if (!certificate?.raw) throw new Error('the peer has no verified certificate');
  const { uris, isCa } = parseCertificate(certificate.raw);
  const [uri, another] = uris;
  if (isCa || uri === undefined || another !== undefined)
    throw new Error("the peer's certificate is not a leaf with one SPIFFE ID");
  return parseSpiffeId(uri);
}

export function peerCheck(peers: Peers): PeerCheck {
  const texts = [peers ?? []].flat();
  if (texts.length === 0) throw new UsageError('name the peers to accept, as in spiffe://cluster.local/ns/demo/sa/*');
  const patterns = texts.map((text) => {
    const { data, error } = idPattern.safeParse(text);
    if (data) return data;
    throw new UsageError(`cannot accept the peer ${JSON.stringify(text)}: ${error.issues[0]?.message}`);
  });
  return (certificate) => {
    try {
      const id = idIn(certificate);
      if (patterns.some((pattern) => pattern.match(id))) return undefined;
      return new Error(`the peer is ${id}, which is not accepted here`);
    } catch (error) {
      return error as Error;
    }
  };
}

export function verifiedCertificateOf(socket: Socket): PeerCertificate | undefined {
  return socket instanceof TLSSocket && socket.authorized ? socket.getPeerCertificate() : undefined;
}

/** Who is at the other end of a request's socket, or of a gRPC call. Throws unless TLS has verified an SVID. */
export function peerId(from: Socket | ServerCall): SpiffeId {
  return idIn('getAuthContext' in from ? from.getAuthContext()?.sslPeerCertificate : verifiedCertificateOf(from));
}
