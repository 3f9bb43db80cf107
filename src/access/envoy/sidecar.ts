import { isIP } from 'node:net';
import { isEmpty } from '../model/labels.js';
import type { Mesh, Place, Sidecar, Workload } from '../model/mesh.js';
import { selecting, sidecarOf } from '../model/selection.js';
import { inboundOf } from '../rules/inbound.js';
import { peerPoliciesOf } from '../rules/peer.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import type { MtlsMode } from '../schemas/authentication.js';
import { type Message, socketAddress } from './config.js';
import { CompileError } from './error.js';
import { type Bound, formatBound } from './listeners.js';

interface Port extends Bound {
  readonly place: Place;
}

export interface IngressPort extends Port {
  readonly protocol: 'http' | 'tcp';
  readonly isHttp2: boolean;
  readonly mode: MtlsMode;
  /** Where the application listens. */
  readonly application: Message;
}

export interface EgressPort extends Port {
  readonly protocol: 'http' | 'tcp' | 'auto';
  readonly hosts: readonly string[];
}

const isLoopback = (address: string): boolean => address === '::1' || (isIP(address) === 4 && /^127\./.test(address));
const isPort = (port: number): boolean => port >= 1 && port <= 65535;
const overlap = (a: Bound, b: Bound): boolean =>
  a.port === b.port &&
  (a.bind === b.bind || (isIP(a.bind) === isIP(b.bind) && [a, b].some(({ bind }) => /^(0\.0\.0\.0|::)$/.test(bind))));

/** The ports that a machine's Sidecar has its Envoy open. */
export function portsOf(mesh: Mesh, workload: Workload, own: Place): { ingress: IngressPort[]; egress: EgressPort[] } {
  if (workload.dataplane !== 'sidecar')
    throw new CompileError(own, 'has no proxy; give it a serviceAccount, and no tlsMode label but "istio"');
  if (!ownTrustDomains(mesh.config).some((domain) => workload.identity.startsWith(`spiffe://${domain}/`)))
    throw new CompileError(
      own,
      `is not in the trust domain ${mesh.config.trustDomain}; set the mesh config's trustDomain`,
    );
  const sidecar = sidecarOf(mesh, workload);
  if (!sidecar) throw new CompileError(own, 'has no Sidecar; add one that selects it and lists its ports');
  const rival = selecting(mesh, mesh.sidecars, workload).find(
    (other) =>
      other !== sidecar &&
      other.namespace === sidecar.namespace &&
      isEmpty(other.selector) === isEmpty(sidecar.selector),
  );
  if (rival) throw new CompileError(sidecar, `competes with ${rival.resource.id} for ${workload.id}; keep one`);
  const ingress = sidecar.ingress.map((_, index) => ingressPort(mesh, workload, sidecar, index));
  const egress = sidecar.egress.flatMap((_, index) => egressPort(sidecar, index));
  const ports = [...ingress, ...egress];
  if (ports.length === 0) throw new CompileError(sidecar, `gives ${workload.id} no port; add ingress or egress ones`);

  const taken: Bound[] = [];
  for (const port of ports) {
    // Policy tells inbound ports apart by their numbers.
    const isRepeated = ingress.some((other) => other !== port && other.port === port.port && 'mode' in port);
    if (isRepeated || taken.some((other) => overlap(port, other)))
      throw new CompileError(port.place, `uses ${formatBound(port)} twice; change a port or its bind`);
    taken.push(port);
  }
  for (const [index, { defaultEndpoint = '' }] of sidecar.ingress.entries()) {
    const target = loopbackEndpoint(defaultEndpoint);
    if (target && taken.some((other) => overlap(target, other)))
      throw new CompileError(placeOf(sidecar, 'ingress', index), `forwards to ${defaultEndpoint}, where Envoy listens`);
  }
  return { ingress, egress };
}

function placeOf({ resource }: Sidecar, side: 'ingress' | 'egress', index: number): Place {
  return { resource, path: ['spec', side, index] };
}

function checked(place: Place, port: number, captureMode: string | undefined): number {
  if (!isPort(port)) throw new CompileError(place, `has the port ${port}, which is not from 1 to 65535`);
  if (captureMode !== 'NONE')
    throw new CompileError(
      place,
      `needs captureMode: NONE on port ${port}, since nothing redirects a machine's traffic`,
    );
  return port;
}

function ingressPort(mesh: Mesh, workload: Workload, sidecar: Sidecar, index: number): IngressPort {
  const listed = sidecar.ingress[index] as Sidecar['ingress'][number];
  const { protocol, isHttp2, defaultEndpoint = '', bind = workload.addresses[0] } = listed;
  const place = placeOf(sidecar, 'ingress', index);
  const port = checked(place, listed.port, listed.captureMode);
  const refuse = (fault: string): CompileError => new CompileError(place, `cannot open port ${port}: ${fault}`);
  const { mode, proxy } = inboundOf(mesh, workload, port, peerPoliciesOf(mesh, workload)[0] ?? {});
  if (protocol === 'auto') throw refuse('its protocol must be HTTP, HTTP2, GRPC, TCP or TLS');
  if (listed.terminatesTls) throw refuse('its own tls is not compiled; use a PeerAuthentication');
  if (proxy === 'none') throw refuse(`an annotation of ${workload.id} keeps it from the proxy; remove that`);
  if (!bind || !isIP(bind)) throw refuse(`give an IP address as its bind, or as the address of ${workload.id}`);
  const target = loopbackEndpoint(defaultEndpoint);
  const path = /^unix:\/\/(\/.+)$/.exec(defaultEndpoint)?.[1];
  const application = target ? socketAddress(target.bind, target.port) : path && { pipe: { path } };
  if (!application) throw refuse('its defaultEndpoint must be on loopback, as 127.0.0.1:8080 or unix:///run/app.sock');
  return { place, bind, port, protocol, isHttp2, mode, application };
}

function loopbackEndpoint(text: string): Bound | undefined {
  const [, host, port] = /^\[?([\d.:]*?)\]?:(\d+)$/.exec(text) ?? [];
  const bind = host || '127.0.0.1';
  return isLoopback(bind) && isPort(Number(port)) ? { bind, port: Number(port) } : undefined;
}

/** A listener without a port only says which services Istio's own proxy would know. */
function egressPort(sidecar: Sidecar, index: number): EgressPort[] {
  const { port, captureMode, hosts, protocol, bind = '127.0.0.1' } = sidecar.egress[index] as Sidecar['egress'][number];
  const place = placeOf(sidecar, 'egress', index);
  if (port === undefined) return [];
  if (!isLoopback(bind))
    throw new CompileError(
      place,
      `binds an egress port to ${bind}, where others could call as this machine; use 127.0.0.1`,
    );
  return [{ place, bind, port: checked(place, port, captureMode), protocol, hosts }];
}
