import { seeded } from '../../support/random.js';

export type Choices = ReturnType<typeof choices>;

/** Seeded choices. */
export function choices(seed: number) {
  const { fraction, between, pick } = seeded(seed);
  const chance = (probability: number) => fraction() < probability;
  const times = <T>(low: number, high: number, make: (index: number) => T) =>
    Array.from({ length: between(low, high) }, (_, index) => make(index));
  return {
    between,
    pick,
    chance,
    times,
    /** What `make` gives, or undefined. */
    maybe: <T>(probability: number, make: () => T) => (chance(probability) ? make() : undefined),
    /** From one to `most` of `values`, each once. */
    some: <T>(values: readonly T[], most = 2) => [...new Set(times(1, most, () => pick(values)))],
  };
}
