import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

// What a process has used, from Linux's /proc.

const TICKS_PER_SECOND = 100;

/** User and system time, of all its threads. */
export function cpuSeconds(pid: number) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND;
}

/** Resident memory in MB: `VmRSS` now, or `VmHWM` at its highest. */
export function megabytes(pid: number, field: 'VmRSS' | 'VmHWM') {
  return (Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) * 1024) / 1e6;
}

/** Waits until a process has done its start-up work, so that this is counted neither against it nor against others. */
export async function settle(pid: number) {
  for (let tries = 0, before = -1; cpuSeconds(pid) - before > 0.05; tries++) {
    if (tries === 300) throw new Error(`process ${pid} is still busy after five minutes without load`);
    before = cpuSeconds(pid);
    await sleep(1000);
  }
}
