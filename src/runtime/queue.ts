import { Refusal } from './errors.js';

/** Bounds how much work runs at once, and how much may wait. */
export interface Queue {
  /**
   * Runs `task` when it is `key`'s turn and, within that key, `part`'s. Throws if there is no room, or if the caller
   * has gone by then.
   */
  run<T>(key: string, cancelled: () => boolean, task: () => Promise<T>, part?: string): Promise<T>;
  waiting(): number;
}

export interface QueueLimits {
  readonly concurrency: number;
  readonly capacity: number;
  /** How much of `concurrency` one key may use. By default, all. */
  readonly share?: number;
}

interface Waiter {
  cancelled(): boolean;
  begin(): void;
  refuse(refusal: Refusal): void;
}

/** Those who wait under one key. */
interface Line {
  readonly key: string;
  /** In the order of their turns. None is empty. */
  readonly parts: Map<string, Waiter[]>;
  length: number;
}

const full = (): Refusal => new Refusal('overloaded', 'queue_full', 'the CA is busy; try again shortly');
const gone = (): Refusal => new Refusal('unavailable', 'cancelled', 'the caller stopped waiting');

/** Keys take turns, and when the queue is full the longest line gives way, so one caller cannot crowd out the rest. */
export function fairQueue({ concurrency, capacity, share = concurrency }: QueueLimits): Queue {
  /** In the order of their turns. None is empty. */
  const lines = new Map<string, Line>();
  const runningBy = new Map<string, number>();
  let running = 0;
  let waiting = 0;
  let arrivalsUntilSweep = 0;

  const mayBegin = (key: string): boolean => running < concurrency && (runningBy.get(key) ?? 0) < share;

  function count(key: string, change: 1 | -1): void {
    running += change;
    const own = (runningBy.get(key) ?? 0) + change;
    if (own === 0) runningBy.delete(key);
    else runningBy.set(key, own);
  }

  /** Makes `waiters` the whole of a part, which had `before` of them. */
  function resize(line: Line, part: string, before: number, waiters: Waiter[]): void {
    line.length += waiters.length - before;
    waiting += waiters.length - before;
    if (waiters.length > 0) line.parts.set(part, waiters);
    else line.parts.delete(part);
    if (line.length > 0) lines.set(line.key, line);
    else lines.delete(line.key);
  }

  /** Takes the line's next waiter, and sends both its part and the line to the back. */
  function takeFrom(line: Line): Waiter | undefined {
    for (const [part, waiters] of line.parts) {
      const waiter = waiters.shift();
      line.parts.delete(part);
      lines.delete(line.key);
      resize(line, part, waiters.length + 1, waiters);
      return waiter;
    }
    return undefined;
  }

  /** A free place passes straight to the next in line, so that no newcomer slips in between. */
  function passOn(): void {
    for (const line of lines.values()) {
      if (!mayBegin(line.key)) continue;
      const waiter = takeFrom(line);
      if (waiter?.cancelled()) {
        waiter.refuse(gone());
        continue;
      }
      count(line.key, 1);
      waiter?.begin();
      return;
    }
  }

  /** It looks at every waiter, so a full queue does it only now and then. */
  function dropCancelled(): void {
    arrivalsUntilSweep = capacity / 16;
    for (const line of lines.values()) {
      for (const [part, waiters] of line.parts) {
        const staying: Waiter[] = [];
        for (const waiter of waiters) {
          if (waiter.cancelled()) waiter.refuse(gone());
          else staying.push(waiter);
        }
        resize(line, part, waiters.length, staying);
      }
    }
  }

  /** Refuses the last waiter of the longest part of the longest line, or the newcomer if that would be itself. */
  function makeRoom(key: string, ownPart: string): void {
    const own = lines.get(key);
    let line = own;
    let length = (own?.length ?? 0) + 1;
    for (const other of lines.values()) if (other.length > length) [line, length] = [other, other.length];

    let longest: [string, Waiter[]] | undefined;
    length = line === own ? (own?.parts.get(ownPart)?.length ?? 0) + 1 : 0;
    for (const entry of line?.parts ?? []) if (entry[1].length > length) [longest, length] = [entry, entry[1].length];
    if (!line || !longest) throw full();
    const [part, waiters] = longest;
    waiters.pop()?.refuse(full());
    resize(line, part, length, waiters);
  }

  function turn(key: string, part: string, cancelled: () => boolean): Promise<void> {
    if (--arrivalsUntilSweep <= 0 && waiting >= capacity) dropCancelled();
    if (waiting >= capacity) makeRoom(key, part);
    return new Promise((begin, refuse) => {
      const line = lines.get(key) ?? { key, parts: new Map<string, Waiter[]>(), length: 0 };
      const waiters = line.parts.get(part) ?? [];
      resize(line, part, waiters.push({ cancelled, begin, refuse }) - 1, waiters);
    });
  }

  return {
    async run(key, cancelled, task, part = '') {
      if (cancelled()) throw gone();
      if (mayBegin(key)) count(key, 1);
      else await turn(key, part, cancelled);
      try {
        return await task();
      } finally {
        count(key, -1);
        passOn();
      }
    },
    waiting: () => waiting,
  };
}
