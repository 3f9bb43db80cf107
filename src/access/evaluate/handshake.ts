import type { Mesh, Place } from '../model/mesh.js';
import type { Inbound } from '../rules/inbound.js';
import { ownTrustDomains, trustedDomains } from '../rules/trust-domains.js';
import type { Hop, Sent } from './outbound.js';

/** What becomes of a connection at the server. */
export interface Handshake {
  readonly result: 'mtls' | 'plain' | 'opaque' | Failure | 'unknown';
  readonly text: string;
  readonly place?: Place;
}

export type Failure = 'needs mtls' | 'takes no mtls' | 'takes no tls' | 'hangs' | 'wrong name' | 'untrusted';

export function succeeded({ result }: Handshake): boolean {
  return result === 'mtls' || result === 'plain' || result === 'opaque';
}

/** `plain` is a connection without an identity; `opaque` is one too, but the proxy sees only TLS that it cannot read. */
export function handshakeOf(mesh: Mesh, hop: Hop, sent: Sent, inbound: Inbound): Handshake {
  const handshake = inbound.doubt ? { result: 'unknown' as const, text: inbound.doubt } : accept(sent, inbound);
  if (handshake.result !== 'mtls') return handshake;
  return untrustedClient(mesh, hop) ?? wrongName(mesh, hop, sent) ?? handshake;
}

function accept(sent: Sent, inbound: Inbound): Handshake {
  const { transport } = sent;
  const { workload, port, proxy, mode, setBy, protocol } = inbound;
  if (proxy === 'gateway' || proxy === 'waypoint') return acceptAtGateway(sent, inbound);
  if (proxy === 'none') {
    const text =
      workload.dataplane === 'none'
        ? `${workload.id} is outside the mesh`
        : `an annotation keeps port ${port} from the sidecar of ${workload.id}`;
    const place = workload.resource && { resource: workload.resource };
    // HBONE arrives on a port of its own, and what it carries goes through the sidecar all the same.
    if (transport === 'hbone')
      return { result: 'unknown', text: `${text}, but the call comes through a tunnel`, place };
    if (transport === 'mtls')
      return { result: 'takes no mtls', text: `${text}, so nothing there speaks the mesh's mTLS`, place };
    return { result: 'plain', text: `${text}, so no policy is enforced`, place };
  }

  const setting = `port ${port} of ${workload.id} is ${mode}${setBy ? ` under ${setBy.resource.id}` : ' by default'}`;
  const as = (result: Handshake['result'], consequence: string): Handshake => ({
    result,
    text: `${setting}, ${consequence}`,
    place: setBy,
  });
  if (sent.innerTls && proxy === 'sidecar')
    return as('unknown', 'but TLS inside a tunnel to a sidecar is not modelled');
  if (transport === 'hbone') return as('mtls', 'and the tunnel is accepted');
  if (transport === 'mtls' && proxy === 'ambient')
    return as('takes no mtls', 'but ztunnel takes mTLS only as a tunnel');
  if (transport === 'mtls')
    return mode === 'DISABLE' ? as('takes no mtls', 'so the mTLS handshake fails') : as('mtls', 'and accepts mTLS');
  if (mode === 'STRICT') {
    if (sent.tls?.mode === 'MUTUAL')
      return as('unknown', "and the client's own certificate may or may not be one of the mesh's");
    return as('needs mtls', 'so it closes a connection without mTLS');
  }
  if (transport === 'tls')
    return protocol === 'http' && proxy === 'sidecar'
      ? as('takes no tls', 'but it is an HTTP port, and resets other TLS')
      : as('opaque', 'and passes other TLS to the application');
  if (proxy === 'sidecar' && mode === 'PERMISSIVE' && inbound.serverFirst)
    return as('hangs', 'so the proxy waits for the client to speak, while the client waits for the server');
  return as('plain', 'and accepts plaintext');
}

function acceptAtGateway({ transport }: Sent, { workload, port, listeners }: Inbound): Handshake {
  const meshServers = listeners.filter(({ tls }) => tls === 'ISTIO_MUTUAL');
  const place = listeners[0] && { resource: (meshServers[0] ?? listeners[0]).resource };
  const as = (result: Handshake['result'], text: string): Handshake => ({
    result,
    text: `port ${port} of the gateway ${workload.id} ${text}`,
    place,
  });
  if (transport === 'mtls' || transport === 'hbone') {
    if (meshServers.length > 0) return as('mtls', "takes the mesh's mTLS");
    return listeners.length > 0 && listeners.every(({ tls }) => !tls)
      ? as('takes no mtls', 'takes only plaintext')
      : as('unknown', "may not take the mesh's mTLS");
  }
  if (listeners.length > 0 && meshServers.length === listeners.length)
    return as('needs mtls', "takes only the mesh's mTLS");
  if (listeners.some(({ tls }) => tls === 'MUTUAL' || tls === 'OPTIONAL_MUTUAL'))
    return as('unknown', 'asks for a client certificate, which is not modelled');
  return as('plain', 'takes calls without an identity, whatever PeerAuthentication says');
}

function untrustedClient({ config, configSource }: Mesh, { client }: Hop): Handshake | undefined {
  if (trustedDomains(config).some((domain) => client.identity.startsWith(`spiffe://${domain}/`))) return undefined;
  const text = `${client.identity} is in none of the trust domains that the mesh accepts`;
  return { result: configSource ? 'untrusted' : 'unknown', text, place: configSource && { resource: configSource } };
}

/** Secure naming. By default a client accepts the identities of the service's endpoints, which the server's is among. */
function wrongName({ config }: Mesh, { server }: Hop, { tls, place }: Sent): Handshake | undefined {
  if (!tls?.subjectAltNames.length || tls.insecureSkipVerify || tls.subjectAltNames.includes(server.identity))
    return undefined;
  const text = `${server.id} is ${server.identity}, but ${place?.resource.id} accepts only ${tls.subjectAltNames.join(', ')}`;
  // During a migration, a server may still hold a certificate in an alias.
  const path = server.identity.replace(/^spiffe:\/\/[^/]*/, '');
  const underAlias = ownTrustDomains(config).some((domain) =>
    tls.subjectAltNames.includes(`spiffe://${domain}${path}`),
  );
  return { result: underAlias ? 'unknown' : 'wrong name', text, place };
}
