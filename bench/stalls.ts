import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

/** How long the main thread has run, in milliseconds. Unlike the wall clock, it stops while other processes do. */
const threadTime = () => Number(readFileSync('/proc/thread-self/schedstat', 'utf8').split(' ')[0]) / 1e6;

/** Runs `work` beside a timer of 1 ms, and gives the longest that the timer waited. All are in milliseconds. */
export async function measureStalls(work: () => Promise<unknown>) {
  let [wall, cpu] = [performance.now(), threadTime()];
  const longest = { stall: 0, stallCpu: 0 };
  const timer = setInterval(() => {
    const [wallBefore, cpuBefore] = [wall, cpu];
    [wall, cpu] = [performance.now(), threadTime()];
    longest.stall = Math.max(longest.stall, wall - wallBefore);
    longest.stallCpu = Math.max(longest.stallCpu, cpu - cpuBefore);
  }, 1);
  try {
    const began = performance.now();
    await work();
    const total = performance.now() - began;
    await sleep(2);
    return { total, ...longest };
  } finally {
    clearInterval(timer);
  }
}
