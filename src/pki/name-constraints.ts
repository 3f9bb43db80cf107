import { isIP } from 'node:net';
import type { Certificate } from './certificate.js';
import { PkiError } from './error.js';
import { DIRECTORY_NAME, DNS_NAME, IP_ADDRESS, ipToBytes, URI } from './names.js';
import { isInSubtree } from './subject.js';

export interface Names {
  readonly uris: readonly string[];
  readonly hosts: readonly string[];
}

/** Throws unless every CA in `path` may certify `names` (RFC 5280, 4.2.1.10). */
export function checkNameConstraints(path: readonly Certificate[], { uris, hosts }: Names): void {
  for (const ca of path) {
    if (ca.permitted.length + ca.excluded.length === 0) continue;
    for (const uri of uris) check(ca, URI, uri, (base) => uriMatches(uri, base.toString('latin1')));
    for (const host of hosts) {
      if (isIP(host)) check(ca, IP_ADDRESS, host, (base) => ipMatches(ipToBytes(host), base));
      else check(ca, DNS_NAME, host, (base) => dnsMatches(host, base.toString('latin1')));
    }
  }
}

/**
 * As {@link checkNameConstraints}, for a subject that is only a common name. OpenSSL and Java also hold one that could
 * be a host name to the constraints on those. So do we, except for a single label beside a real DNS name.
 */
export function checkCommonName(path: readonly Certificate[], commonName: string, hosts: readonly string[]): void {
  for (const ca of path) check(ca, DIRECTORY_NAME, `CN=${commonName}`, (base) => isInSubtree(commonName, base));
  const isHost = isIP(commonName) || /^[\w.-]+$/.test(commonName);
  const isIgnored = /^[\w-]+$/.test(commonName) && hosts.some((host) => !isIP(host));
  if (isHost && !isIgnored) checkNameConstraints(path, { uris: [], hosts: [commonName] });
}

function check(ca: Certificate, form: number, name: string, matches: (base: Buffer) => boolean): void {
  const [permitted = [], excluded = []] = [ca.permitted, ca.excluded].map((subtrees) =>
    subtrees.filter(({ tag }) => tag === form).map(({ content }) => content),
  );
  if (!excluded.some(matches) && (permitted.length === 0 || permitted.some(matches))) return;
  const hint =
    form === URI ? '; a URI constraint names only a host, such as the trust domain, with no scheme or path' : '';
  throw new PkiError(`the name constraints of "${ca.name}" do not allow ${name}${hint}`);
}

/** A constraint names one host or, with a leading dot, the hosts below it. */
function uriMatches(uri: string, base: string): boolean {
  const host = uri.split('/')[2]?.toLowerCase() ?? '';
  return base.startsWith('.') ? host.endsWith(base.toLowerCase()) : host === base.toLowerCase();
}

function dnsMatches(name: string, base: string): boolean {
  const suffix = base === '' || base.startsWith('.') ? base : `.${base}`;
  return `${base.startsWith('.') ? '' : '.'}${name}`.toLowerCase().endsWith(suffix.toLowerCase());
}

/** A constraint is an address followed by its mask. */
function ipMatches(address: Buffer, base: Buffer): boolean {
  if (base.length !== 2 * address.length) return false;
  return address.every((octet, i) => ((octet ^ base.readUInt8(i)) & base.readUInt8(address.length + i)) === 0);
}
