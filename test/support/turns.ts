/**
 * Runs `work`, which calls `count` as it goes. Gives the total, and the most that was counted with no turn of the event
 * loop between, in which a request could have been served.
 */
export async function countPerTurn(work: (count: (items?: number) => void) => Promise<unknown>) {
  const seen = { total: 0, most: 0 };
  let inThisTurn = 0;
  await work((items = 1) => {
    if (inThisTurn === 0) setImmediate(() => (inThisTurn = 0));
    inThisTurn += items;
    seen.total += items;
    seen.most = Math.max(seen.most, inThisTurn);
  });
  return seen;
}
