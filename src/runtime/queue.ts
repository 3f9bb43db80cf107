import { Refusal } from './errors.js';

/** Bounds how much work runs at once, and how much may wait. */
export interface Queue {
  /**
   * Runs `task`, serving keys round-robin and, within a key, subkeys. Throws if there is no room, or if the caller has
   * gone by then.
   */
  run<T>(key: string, cancelled: () => boolean, task: () => Promise<T>, subkey?: string): Promise<T>;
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

/** The waiters of one key, which fair queuing calls a flow. */
interface Flow {
  readonly key: string;
  /** In round-robin order. None is empty. */
  readonly subflows: Map<string, Waiter[]>;
  length: number;
}

const full = (): Refusal => new Refusal('overloaded', 'queue_full', 'the CA is busy; try again shortly');
const gone = (): Refusal => new Refusal('unavailable', 'cancelled', 'the caller stopped waiting');

/** Fair queuing. A full queue drops from the longest flow, so one caller cannot crowd out the rest. */
export function fairQueue({ concurrency, capacity, share = concurrency }: QueueLimits): Queue {
  /** In round-robin order. None is empty. */
  const flows = new Map<string, Flow>();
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

  /** Makes `waiters` the whole of a subflow, which had `before` of them. */
  function resize(flow: Flow, subkey: string, before: number, waiters: Waiter[]): void {
    flow.length += waiters.length - before;
    waiting += waiters.length - before;
    if (waiters.length > 0) flow.subflows.set(subkey, waiters);
    else flow.subflows.delete(subkey);
    if (flow.length > 0) flows.set(flow.key, flow);
    else flows.delete(flow.key);
  }

  /** Takes the flow's next waiter, and sends both its subflow and the flow to the back. */
  function dequeue(flow: Flow): Waiter | undefined {
    for (const [subkey, waiters] of flow.subflows) {
      const waiter = waiters.shift();
      flow.subflows.delete(subkey);
      flows.delete(flow.key);
      resize(flow, subkey, waiters.length + 1, waiters);
      return waiter;
    }
    return undefined;
  }

  /** A free slot goes straight to the next waiter, so that no newcomer slips in between. */
  function dispatch(): void {
    for (const flow of flows.values()) {
      if (!mayBegin(flow.key)) continue;
      const waiter = dequeue(flow);
      if (waiter?.cancelled()) {
        waiter.refuse(gone());
        continue;
      }
      count(flow.key, 1);
      waiter?.begin();
      return;
    }
  }

  /** It looks at every waiter, so a full queue does it only now and then. */
  function dropCancelled(): void {
    arrivalsUntilSweep = capacity / 16;
    for (const flow of flows.values()) {
      for (const [subkey, waiters] of flow.subflows) {
        const staying: Waiter[] = [];
        for (const waiter of waiters) {
          if (waiter.cancelled()) waiter.refuse(gone());
          else staying.push(waiter);
        }
        resize(flow, subkey, waiters.length, staying);
      }
    }
  }

  /** Refuses the last waiter of the longest subflow of the longest flow, or the newcomer if that would be itself. */
  function makeRoom(key: string, ownSubkey: string): void {
    const own = flows.get(key);
    let flow = own;
    let length = (own?.length ?? 0) + 1;
    for (const other of flows.values()) if (other.length > length) [flow, length] = [other, other.length];

    let longest: [string, Waiter[]] | undefined;
    length = flow === own ? (own?.subflows.get(ownSubkey)?.length ?? 0) + 1 : 0;
    for (const entry of flow?.subflows ?? [])
      if (entry[1].length > length) [longest, length] = [entry, entry[1].length];
    if (!flow || !longest) throw full();
    const [subkey, waiters] = longest;
    waiters.pop()?.refuse(full());
    resize(flow, subkey, length, waiters);
  }

  function enqueue(key: string, subkey: string, cancelled: () => boolean): Promise<void> {
    if (--arrivalsUntilSweep <= 0 && waiting >= capacity) dropCancelled();
    if (waiting >= capacity) makeRoom(key, subkey);
    return new Promise((begin, refuse) => {
      const flow = flows.get(key) ?? { key, subflows: new Map<string, Waiter[]>(), length: 0 };
      const waiters = flow.subflows.get(subkey) ?? [];
      resize(flow, subkey, waiters.push({ cancelled, begin, refuse }) - 1, waiters);
    });
  }

  return {
    async run(key, cancelled, task, subkey = '') {
      if (cancelled()) throw gone();
      if (mayBegin(key)) count(key, 1);
      else await enqueue(key, subkey, cancelled);
      try {
        return await task();
      } finally {
        count(key, -1);
        dispatch();
      }
    },
    waiting: () => waiting,
  };
}
