import type { IdPattern } from './id-pattern.js';

// ID patterns, compared as the sets of IDs that they match.

const segmentsOf = ({ text }: IdPattern): string[] => text.replace(/\{\w+\}/g, '*').split('/');
const isWild = (segment: string): boolean => segment === '*' || segment === '**';
/** Whether a final `**` in `a` stands for several of the segments of `b`. */
const stretchesTo = (a: readonly string[], b: readonly string[]): boolean => a.at(-1) === '**' && b.length > a.length;

/** Whether `outer` matches every ID that `inner` does. */
export function covers(outer: IdPattern, inner: IdPattern): boolean {
  const [a, b] = [segmentsOf(outer), segmentsOf(inner)];
  if (a.length !== b.length && !stretchesTo(a, b)) return false;
  return a.every((segment, at) => segment === '**' || segment === b[at] || (segment === '*' && b[at] !== '**'));
}

/** Whether some ID matches both. */
export function intersect(one: IdPattern, other: IdPattern): boolean {
  const [a, b] = [segmentsOf(one), segmentsOf(other)];
  if (a.length !== b.length && !stretchesTo(a, b) && !stretchesTo(b, a)) return false;
  return a.every((segment, at) => {
    const theirs = b[at] ?? '**';
    return isWild(segment) || isWild(theirs) || segment === theirs;
  });
}
