/** The pause after so many failures in a row: it doubles from `first` to `longest`, less up to `jitter` of itself. */
export function backoff(failures: number, first: number, longest = Infinity, jitter = 0.5): number {
  return Math.min(first * 2 ** (failures - 1), longest) * (1 - jitter * Math.random());
}
