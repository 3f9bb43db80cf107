/** A small seeded generator (a 32-bit linear congruence), so that a failing schedule can be run again. */
export function seeded(seed: number) {
  let state = Math.imul(seed, 0x9e3779b1) >>> 0;
  function fraction() {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  }
  return {
    fraction,
    between: (low: number, high: number) => low + Math.floor(fraction() * (high - low + 1)),
    pick: <T>(choices: readonly T[]) => choices[Math.floor(fraction() * choices.length)] as T,
  };
}
