/** A hint is not worth comparing every policy with every workload, so a check tries only so many. */
export const MAX_COMPARED = 200;

const plain = (text: string): string => text.toLowerCase().replace(/[-_]/g, '').slice(0, 64);

/** The candidate that `text` is most likely a misspelling of, if any is close. */
export function nearest(text: string, candidates: Iterable<string>): string | undefined {
  const wanted = plain(text);
  let best: string | undefined;
  let bestGap = Math.floor(Math.max(2, wanted.length / 3)) + 1;
  for (const candidate of candidates) {
    const other = plain(candidate);
    if (Math.abs(other.length - wanted.length) >= bestGap) continue;
    const gap = editDistance(wanted, other);
    if (gap < bestGap) [best, bestGap] = [candidate, gap];
  }
  return best;
}

/** Levenshtein's. */
export function editDistance(a: string, b: string): number {
  const row = [...Array(b.length + 1).keys()];
  for (let i = 0; i < a.length; i++) {
    let diagonal = i;
    row[0] = i + 1;
    for (let j = 0; j < b.length; j++) {
      const above = row[j + 1] ?? 0;
      row[j + 1] = Math.min(diagonal + Number(a[i] !== b[j]), above + 1, (row[j] ?? 0) + 1);
      diagonal = above;
    }
  }
  return row.at(-1) ?? 0;
}
