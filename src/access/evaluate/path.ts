import type { PathNormalization } from '../schemas/mesh-config.js';

const UNRESERVED = /[\w.~-]/;
/** Envoy percent-encodes these as it normalises a path. */
const ENCODED = /["<>^`{|}]/g;

/** A path as rules see it: without its query, and normalised. Undefined where versions of Envoy differ. */
export function normalizePath(target: string, normalization: PathNormalization): string | undefined {
  let path = target.replace(/\?.*/s, '');
  if (normalization === 'NONE') return path;
  // A stray % that decoding would make the start of an escape.
  if (/%[0-9a-f]?%/i.test(path)) return undefined;
  if (normalization === 'DECODE_AND_MERGE_SLASHES') path = path.replace(/%2f|%5c/gi, '/');
  path = path.replaceAll('\\', '/').replace(/%([0-9a-f]{2})/gi, (escaped, hex: string) => {
    const character = String.fromCharCode(Number.parseInt(hex, 16));
    return UNRESERVED.test(character) ? character : escaped;
  });
  if (/\/\.\.?;/.test(path)) return undefined;
  path = removeDotSegments(path).replace(ENCODED, encodeURIComponent);
  return normalization.includes('MERGE_SLASHES') ? path.replace(/\/+/g, '/') : path;
}

/** RFC 3986, section 5.2.4. */
function removeDotSegments(path: string): string {
  const [first = '', ...segments] = path.split('/');
  const kept: string[] = [];
  for (const [index, segment] of segments.entries()) {
    if (segment === '..') kept.pop();
    if (segment !== '.' && segment !== '..') kept.push(segment);
    else if (index === segments.length - 1) kept.push('');
  }
  return [first, ...kept].join('/');
}

/** Envoy answers these with 400 before any rule sees them. */
export function isRefusedPath(target: string, normalization: PathNormalization): boolean {
  return target.includes('#') || (normalization !== 'NONE' && /^[^?]*%00/.test(target));
}
