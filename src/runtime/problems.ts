import { explain } from './errors.js';
import type { Log } from './log.js';

/** What is wrong right now, by topic. Work that is retried every second logs once when it breaks and once when it heals. */
export interface Problems {
  report(topic: string, error: unknown): void;
  /** For something that has happened, and does not heal: the topic closes by itself after `duration`. */
  reportFor(duration: number, topic: string, error: unknown): void;
  clear(topic: string): void;
  /** Drops a topic whose work has stopped, without saying that it healed. */
  forget(topic: string): void;
  /** Runs `task`, and reports or clears `topic` by how it ends. Gives undefined if it failed. */
  watch<T>(topic: string, task: () => Promise<T>): Promise<T | undefined>;
  current(): ReadonlyMap<string, string>;
}

export function trackProblems(log: Log): Problems {
  const open = new Map<string, string>();
  const closing = new Map<string, NodeJS.Timeout>();
  const problems: Problems = {
    report(topic, error) {
      const message = explain(error);
      if (open.get(topic) !== message) log.error({ topic }, message);
      open.set(topic, message);
    },
    reportFor(duration, topic, error) {
      open.delete(topic);
      problems.report(topic, error);
      clearTimeout(closing.get(topic));
      closing.set(topic, setTimeout(problems.forget, duration, topic).unref());
    },
    clear(topic) {
      if (open.delete(topic)) log.info({ topic }, 'recovered');
    },
    forget(topic) {
      open.delete(topic);
    },
    async watch(topic, task) {
      try {
        const result = await task();
        problems.clear(topic);
        return result;
      } catch (error) {
        problems.report(topic, error);
        return undefined;
      }
    },
    current: () => open,
  };
  return problems;
}
