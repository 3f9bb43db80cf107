import { PkiError } from './error.js';

/** A workload's SPIFFE ID. Only {@link parseSpiffeId} makes one. */
export type SpiffeId = string & { readonly __brand: 'SpiffeId' };

const SCHEME = 'spiffe://';
const MAX_ID_BYTES = 2048;

export function parseTrustDomain(text: string): string {
  if (!/^[a-z0-9._-]{1,255}$/.test(text)) {
    throw new PkiError(
      `trust domain ${JSON.stringify(text)} must be a bare name of lower-case letters, digits, dots, dashes and underscores`,
    );
  }
  return text;
}

/** Whether `text` is exactly one segment of a SPIFFE ID's path (SPIFFE-ID, section 2.2). */
export function isPathSegment(text: string): boolean {
  return /^[A-Za-z0-9._-]+$/.test(text) && text !== '.' && text !== '..';
}

/** Accepts only the canonical form, and rewrites nothing: two spellings of one identity would defeat any allowlist. */
export function parseSpiffeId(text: string): SpiffeId {
  if (text.length > MAX_ID_BYTES) throw new PkiError(`a SPIFFE ID is at most ${MAX_ID_BYTES} bytes`);
  const [trustDomain = '', ...segments] = text.slice(SCHEME.length).split('/');
  if (!text.startsWith(SCHEME) || segments.length === 0) {
    throw new PkiError(`${JSON.stringify(text)} is not a SPIFFE ID, such as spiffe://cluster.local/ns/demo/sa/web`);
  }
  parseTrustDomain(trustDomain);
  if (!segments.every(isPathSegment)) {
    throw new PkiError(
      `${JSON.stringify(text)} has a path segment that is empty, "." or "..", or holds more than letters, digits, dots, dashes and underscores`,
    );
  }
  return text as SpiffeId;
}

export function trustDomainOf(id: SpiffeId): string {
  return id.slice(SCHEME.length, id.indexOf('/', SCHEME.length));
}
