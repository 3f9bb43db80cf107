import type { KeyObject } from 'node:crypto';
import { once } from 'node:events';
import { duplexPair } from 'node:stream';
import { connect, createSecureContext, createServer, type TLSSocket } from 'node:tls';
import { type Certificate, writeCertificates } from '../pki/certificate.js';
import { writePrivateKey } from '../pki/signer.js';

/** What a workload holds. */
export interface Credentials {
  readonly key: KeyObject;
  /** The leaf, then what is sent with it. */
  readonly chain: readonly Certificate[];
  readonly roots: readonly Certificate[];
}

/** An objection, by Node's code and in OpenSSL's words. */
export interface HandshakeFault {
  readonly code: string;
  readonly reason: string;
}

/**
 * Runs a mutual TLS handshake in memory between two workloads that both hold `credentials`. Gives why
 * either end refuses the other, or nothing if both accept. OpenSSL judges dates by the system's clock.
 */
export async function handshakeFault({ key, chain, roots }: Credentials): Promise<HandshakeFault | undefined> {
  const [clientEnd, serverEnd] = duplexPair();
  try {
    const secureContext = createSecureContext({
      key: writePrivateKey(key),
      cert: writeCertificates(chain),
      ca: writeCertificates(roots),
      // As in Envoy, Go and rustls, a root need not be self-signed.
      allowPartialTrustChain: true,
    });
    // A server takes a whole context only by SNI, and tells why it would refuse a client only if it goes on.
    const server = createServer({
      SNICallback: (_name, use) => use(null, secureContext),
      requestCert: true,
      rejectUnauthorized: false,
    });
    const accepted = new Promise<TLSSocket>((resolve, reject) => {
      server.once('secureConnection', resolve).once('tlsClientError', reject).emit('connection', serverEnd);
    });
    const client = connect({
      socket: clientEnd,
      servername: 'trial.invalid',
      secureContext,
      rejectUnauthorized: true,
      // Mesh peers match the SPIFFE ID, not a host name.
      checkServerIdentity: () => undefined,
    });
    const [peer] = await Promise.all([accepted, once(client, 'secureConnect')]);
    const code = String(peer.authorizationError);
    return peer.authorized ? undefined : { code, reason: code };
  } catch (error) {
    const { code = '', message } = error as NodeJS.ErrnoException;
    return { code, reason: message };
  } finally {
    clientEnd.destroy();
    serverEnd.destroy();
  }
}
