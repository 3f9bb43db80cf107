import { readFileSync } from 'node:fs';
import { formatDuration, MINUTE, SECOND } from '../../runtime/time.js';

export interface Watchdog {
  heartbeat(): void;
  /** Whether there has been a heartbeat lately. */
  responsive(): boolean;
  close(): void;
}

export const HEARTBEAT_INTERVAL = SECOND / 2;
/** A stopped worker may hold a SQLite write lock, for which the others wait 5 seconds before they fail a request. */
const STOPPED_TIMEOUT = 2 * SECOND;
const RESPONSIVE_TIMEOUT = 5 * SECOND;
/** Silence alone proves little: the worker may be saturated, short of CPU, or waiting for a lock or a disk. */
const HANG_TIMEOUT = MINUTE;

/**
 * Calls `onHang` for a worker that is stopped, or has long been silent. Time is counted in this process's own ticks and
 * not read from a clock, so a pause of the whole machine or container counts for one tick.
 */
export function startWatchdog(pid: number | undefined, onHang: (cause: Error) => void): Watchdog {
  // A start may take any time, so silence counts only from the first heartbeat.
  let beating = false;
  let [silentFor, stoppedFor] = [0, 0];
  let lastStat: string | undefined;

  const timer = setInterval(() => {
    if (beating) silentFor += HEARTBEAT_INTERVAL;
    const stat = statIfStopped(pid);
    // The line has the CPU time, so it changes if a throttler has let the worker run in between.
    stoppedFor = stat !== undefined && stat === lastStat ? stoppedFor + HEARTBEAT_INTERVAL : 0;
    lastStat = stat;
    if (stoppedFor >= STOPPED_TIMEOUT) hung(`was stopped for ${formatDuration(STOPPED_TIMEOUT)}`);
    else if (silentFor >= HANG_TIMEOUT) hung(`did not respond for ${formatDuration(HANG_TIMEOUT)}`);
  }, HEARTBEAT_INTERVAL);

  function hung(how: string): void {
    clearInterval(timer);
    onHang(new Error(`a worker ${how}, and has been killed`));
  }

  return {
    heartbeat() {
      [beating, silentFor, lastStat] = [true, 0, undefined];
    },
    responsive: () => silentFor < RESPONSIVE_TIMEOUT,
    close: () => clearInterval(timer),
  };
}

/** Linux's status line for a process, if a signal or a debugger has stopped it. See proc_pid_stat(5). */
function statIfStopped(pid: number | undefined): string | undefined {
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
    return /\) [Tt] [^)]*$/.test(stat) ? stat : undefined;
  } catch {
    return undefined;
  }
}
