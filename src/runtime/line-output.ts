import { writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { SECOND } from './time.js';

export interface LineOutput {
  /** Takes whole lines, and writes them now if it can. It never throws. */
  write(lines: string | Buffer): void;
  /** Gives a slow reader a little time to take what is left. */
  finish(): Promise<void>;
}

/** Hears what is wrong, or undefined when everything has been written. */
export type Observer = (failure?: unknown) => void;

const MAX_BACKLOG = 16 * 1024 * 1024;
const RETRY = 20;
const LONGEST_FINISH = 5 * SECOND;

/**
 * What a full disk or a full pipe does not take is kept, up to a limit, and written once there is room. Past the limit
 * only whole lines are lost. pino's own destination will not do: once its backlog is full it never writes again.
 */
export function lineOutput(descriptor: number | (() => number), observe: Observer = () => {}): LineOutput {
  const backlog: Buffer[] = [];
  let bytes = 0;
  let slowReader = false;
  let retry: NodeJS.Timeout | undefined;

  function drain(): void {
    clearTimeout(retry);
    try {
      for (let [next] = backlog; next; [next] = backlog) {
        const written = writeSync(typeof descriptor === 'number' ? descriptor : descriptor(), next);
        bytes -= written;
        if (written === next.length) backlog.shift();
        else backlog[0] = next.subarray(written);
      }
      observe();
    } catch (error) {
      slowReader = (error as NodeJS.ErrnoException).code === 'EAGAIN';
      if (!slowReader && bytes < MAX_BACKLOG) observe(error);
      retry = setTimeout(drain, slowReader ? RETRY : SECOND).unref();
    }
  }

  return {
    write(lines) {
      if (bytes >= MAX_BACKLOG) return observe('it is too far behind, and lines are being dropped');
      const data = Buffer.from(lines);
      backlog.push(data);
      bytes += data.length;
      drain();
    },
    async finish() {
      drain();
      for (let waited = 0; bytes > 0 && slowReader && waited < LONGEST_FINISH; waited += RETRY) await sleep(RETRY);
      clearTimeout(retry);
    },
  };
}
