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
  let row = Array.from({ length: b.length + 1 }, (_, j) => j);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++)
      next.push(Math.min((row[j] ?? 0) + Number(a[i] !== b[j]), (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    row = next;
  }
  return row.at(-1) ?? 0;
}
