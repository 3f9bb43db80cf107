export interface Address {
  readonly host: string;
  readonly port: number;
}

/** Reads `host:port` or `[IPv6]:port`. */
export function parseAddress(text: string): Address {
  const [, bracketed, plain, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]+)):(\d{1,5})$/i.exec(text.trim()) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined || Number(port) > 65535) {
    throw new Error(`${JSON.stringify(text)} is not HOST:PORT, as in 127.0.0.1:15012 or [::1]:15012`);
  }
  return { host, port: Number(port) };
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}
