import { Refusal } from './errors.js';

/** Bounds how much work runs at once, and how much may wait. */
export interface Queue {
  /** Runs `task` when it is `key`'s turn. Throws if there is no room, or if the caller has gone by then. */
  run<T>(key: string, cancelled: () => boolean, task: () => Promise<T>): Promise<T>;
  waiting(): number;
}

interface Waiter {
  cancelled(): boolean;
  begin(): void;
  refuse(refusal: Refusal): void;
}

const full = (): Refusal => new Refusal('overloaded', 'queue_full', 'the CA is busy; try again shortly');
const gone = (): Refusal => new Refusal('unavailable', 'cancelled', 'the caller stopped waiting');

/** Keys take turns, and when the queue is full the longest line gives way, so one caller cannot crowd out the rest. */
export function fairQueue({ concurrency, capacity }: { concurrency: number; capacity: number }): Queue {
  /** In the order of their turns. */
  const lines = new Map<string, Waiter[]>();
  let running = 0;
  let waiting = 0;

  function next(): Waiter | undefined {
    for (const [key, line] of lines) {
      const waiter = line.shift();
      lines.delete(key);
      if (line.length > 0) lines.set(key, line);
      waiting--;
      if (!waiter?.cancelled()) return waiter;
      waiter.refuse(gone());
    }
    return undefined;
  }

  function makeRoom(key: string): void {
    let longest: Waiter[] = [];
    for (const line of lines.values()) if (line.length > longest.length) longest = line;
    if (longest.length <= (lines.get(key)?.length ?? 0) + 1) throw full();
    longest.pop()?.refuse(full());
    waiting--;
  }

  function turn(key: string, cancelled: () => boolean): Promise<void> {
    if (waiting >= capacity) makeRoom(key);
    return new Promise((begin, refuse) => {
      const line = lines.get(key) ?? [];
      line.push({ cancelled, begin, refuse });
      lines.set(key, line);
      waiting++;
    });
  }

  return {
    async run(key, cancelled, task) {
      if (cancelled()) throw gone();
      if (running < concurrency) running++;
      else await turn(key, cancelled);
      try {
        return await task();
      } finally {
        // The place passes straight to the next in line, so that no newcomer slips in between.
        const successor = next();
        if (successor) successor.begin();
        else running--;
      }
    },
    waiting: () => waiting,
  };
}
