import type { z } from 'zod';
import { parseSpiffeId, type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { parsed } from '../runtime/settings.js';

/** A SPIFFE ID in which `*` or `{name}` stands for one whole segment, and a final `**` for one or more. */
export interface IdPattern {
  readonly text: string;
  readonly trustDomain: string;
  readonly names: readonly string[];
  /** The named segments, if `id` matches. */
  match(id: SpiffeId): Record<string, string> | undefined;
}

/** `spiffe:`, nothing, and the trust domain. */
const BEFORE_PATH = 3;

export function parseIdPattern(text: string): IdPattern {
  const parts = text.split('/');
  const open = parts.at(-1) === '**';
  const nameOf = (part: string): string | undefined => /^\{(\w+)\}$/.exec(part)?.[1];
  const isWild = (part: string, at: number): boolean =>
    at >= BEFORE_PATH && (part === '*' || nameOf(part) !== undefined || (open && at === parts.length - 1));

  const sample = parts.map((part, at) => (isWild(part, at) ? 'x' : part)).join('/');
  if (/[*{}]/.test(sample)) throw new Error('a wildcard must be a whole path segment, and ** must be the last');
  const trustDomain = trustDomainOf(parseSpiffeId(sample));
  const names = parts.flatMap((part) => nameOf(part) ?? []);
  if (new Set(names).size < names.length) throw new Error('two segments have the same name');

  const wild = parts.map(isWild);
  const named = parts.map(nameOf);
  return {
    text,
    trustDomain,
    names,
    match(id) {
      const given = id.split('/');
      if (open ? given.length < parts.length : given.length !== parts.length) return undefined;
      if (!parts.every((part, at) => wild[at] || part === given[at])) return undefined;
      return Object.fromEntries(named.flatMap((name, at) => (name ? [[name, given[at] ?? '']] : [])));
    },
  };
}

/** For a list of IDs, where a named segment would suggest a link between two patterns that is not there. */
export const idPattern: z.ZodType<IdPattern, string> = parsed((text) => {
  const pattern = parseIdPattern(text);
  if (pattern.names.length > 0) throw new Error('a segment cannot be named here; use *');
  return pattern;
});
