import type { Request } from '../generator/calls.js';

export interface Address {
  ip: string;
  port: number;
}

export interface Tls {
  alpn: string[];
  sni?: string;
  /** In the client's certificate, if it has one. */
  identity?: string;
  accepts(server: string): boolean;
}

/** One hop of a call, as its receiver meets it. */
export interface Connection {
  source: string;
  destination: Address;
  /** Around the payload, until a listener terminates it. */
  tls?: Tls;
  request?: Request;
  /** Who opened the HBONE tunnel that this came out of. */
  tunnelPeer?: string;
}
