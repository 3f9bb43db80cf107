import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';

// V8 sizes its heap by the machine's memory. On a large one it lets garbage grow to three times the live heap, and each
// finished call in it holds native memory too. On Node 24 the young heap alone grows to 128 MiB. A process that is
// running cannot set those sizes, only how they grow.

/** Where the young heap stops growing. Twice as much saves a server no CPU that can be measured. */
const YOUNG_HEAP = 16 * 1024 * 1024;

function letYoungHeapGrow(grow: boolean): void {
  setFlagsFromString(`--semi-space-growth-factor=${grow ? 2 : 1}`);
}

/** Most of what loading allocates stays, which V8 takes as a reason to grow the young heap. */
export async function withoutHeapGrowth<T>(load: () => Promise<T>): Promise<T> {
  letYoungHeapGrow(false);
  return load().finally(() => letYoungHeapGrow(true));
}

/** For a process that runs only the CA, or a command that streams one. */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=45');
  let growing = false;
  letYoungHeapGrow(growing);
  new PerformanceObserver(() => {
    const young = getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
    const small = young !== undefined && young.space_size <= YOUNG_HEAP / 2;
    if (small !== growing) letYoungHeapGrow(small);
    growing = small;
  }).observe({ type: 'gc' });
}
