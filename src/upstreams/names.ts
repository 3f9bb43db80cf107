import { isIPv6 } from 'node:net';
import type { Names } from '../pki/name-constraints.js';
import { ipFromBytes, ipToBytes } from '../pki/names.js';

/** A name of `found` that was not approved, or that it has twice. */
export function strayName(found: Names, approved: Names): string | undefined {
  const left = new Set(listOf(approved));
  return listOf(found).find((name) => !left.delete(name));
}

/** An approved name that `found` lacks. */
export function uncarriedName(found: Names, approved: Names): string | undefined {
  const carried = new Set(listOf(found));
  return listOf(approved).find((name) => !carried.has(name));
}

/** Each with its form, so that no DNS name passes for a URI, and spelt in one way. */
function listOf({ uris, hosts }: Names): string[] {
  const canonical = (host: string): string =>
    isIPv6(host) && !host.includes('%') ? ipFromBytes(ipToBytes(host)) : host.toLowerCase();
  return [...uris.map((uri) => `URI ${uri}`), ...hosts.map((host) => `host ${canonical(host)}`)];
}
