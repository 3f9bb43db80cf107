import { isIPv4 } from 'node:net';
import { unique, uniqueBy } from '../collections.js';
import type { Cidr } from '../rules/cidr.js';
import type { Attribute } from '../rules/condition.js';
import { fits, type Pattern } from '../rules/pattern.js';
import { isClaim } from './request.js';

const METHODS = ['GET', 'POST', 'PUT', 'DELETE', 'PATCH', 'HEAD', 'OPTIONS', 'PROPFIND'];

/** Values that no policy is likely to name. */
const ORDINARY: Partial<Record<Attribute, readonly string[]>> = {
  'request.method': METHODS,
  'request.path': ['/', '/x'],
  'request.host': ['x.example'],
  'connection.protocol': ['http', 'tcp'],
  'source.ip': ['192.0.2.1', '0.0.0.0', '::'],
  'remote.ip': ['192.0.2.1', '0.0.0.0', '::'],
  'destination.ip': ['192.0.2.1', '0.0.0.0', '::'],
};

/** Values of an attribute that between them meet its patterns in each different way, the plainest first. */
export function examplesOf(attribute: Attribute, patterns: readonly Pattern[]): (readonly string[])[] {
  const affixes = (type: string): string[] =>
    unique(patterns.flatMap((each) => (each.type === type && 'value' in each ? each.value : [])));
  const start = attribute === 'request.path' ? '/' : '';
  const joined = [start, ...affixes('prefix')].flatMap((prefix) =>
    ['', ...affixes('suffix')].map((suffix) => `${prefix}x${suffix}`),
  );
  const values = [
    ...(ORDINARY[attribute] ?? ['x']),
    ...patterns.flatMap(fitting),
    ...(attribute.endsWith('.ip') ? [] : joined),
  ].filter((value) => value.startsWith(start));
  const singles = uniqueBy(values, (value) => patterns.map((pattern) => Number(fits(pattern, value))).join(''));

  const isList = isClaim(attribute) && !/\[(iss|sub)\]$/.test(attribute);
  const some = singles.slice(0, 20);
  const lists = isList ? [...some.flatMap((a, i) => some.slice(i + 1).map((b) => [a, b])), singles] : [];
  const mayBeAbsent = isClaim(attribute) || /^(request\.headers|source\.principal|source\.namespace)/.test(attribute);
  return [...(mayBeAbsent ? [[]] : []), ...singles.map((value) => [value]), ...lists];
}

function fitting(pattern: Pattern): string[] {
  switch (pattern.type) {
    case 'exact':
      return [pattern.value];
    case 'wildcard':
      return [pattern.parts.join('x')];
    case 'regex':
      return [pattern.like.replaceAll('*', 'x')];
    case 'template':
      return ['x', 'x/x', ''].map((run) => pattern.value.replace('{**}', run).replaceAll('{*}', 'x'));
    case 'cidr':
      return edgesOf(pattern);
    default:
      return [];
  }
}

/** The first address of a range, and the first after it. */
function edgesOf({ address, prefixLength }: Cidr): string[] {
  const [bits, width, radix, separator] = isIPv4(address) ? [32, 8, 10, '.'] : [128, 16, 16, ':'];
  const size = 1n << BigInt(bits - prefixLength);
  const first = (numberOf(address) / size) * size;
  const group = (value: bigint, index: number): string =>
    BigInt.asUintN(width, value >> BigInt(bits - width * (index + 1))).toString(radix);
  return [first, first + size].map((value) =>
    Array.from({ length: bits / width }, (_, index) => group(value, index)).join(separator),
  );
}

function numberOf(address: string): bigint {
  if (isIPv4(address)) return address.split('.').reduce((sum, part) => (sum << 8n) + BigInt(part), 0n);
  // A URL writes an IPv6 address in hex alone, with at most one gap.
  const [head = [], tail = []] = new URL(`http://[${address}]`).hostname
    .slice(1, -1)
    .split('::')
    .map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail];
  return groups.reduce((sum, part) => (sum << 16n) + BigInt(`0x${part}`), 0n);
}
