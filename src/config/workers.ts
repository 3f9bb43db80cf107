import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { z } from 'zod';

const MAX_WORKERS = 256;
// In bytes, under load. The chart's "castellan.workers" has the same two.
const WORKER_MEMORY = 250e6;
const PRIMARY_MEMORY = 80e6;

export const workersSetting = z
  .union([z.int().min(1).max(MAX_WORKERS), z.literal('auto')], {
    error: `must be auto, or a whole number from 1 to ${MAX_WORKERS}`,
  })
  .default(1);

/** `auto` is a worker for each whole CPU that the process may use, and no more than its memory limit can hold. */
export function workerCount(setting: z.output<typeof workersSetting>, cgroup = '/sys/fs/cgroup'): number {
  if (setting !== 'auto') return setting;
  const memoryLimit = process.constrainedMemory() || Number.POSITIVE_INFINITY;
  const inMemory = (memoryLimit - PRIMARY_MEMORY) / WORKER_MEMORY;
  return Math.max(1, Math.floor(Math.min(availableParallelism(), cpuLimit(cgroup), inMemory, MAX_WORKERS)));
}

/** Node 20 counts the machine's cores even where a container may use only a part of them. */
function cpuLimit(cgroup: string): number {
  const read = (name: string) => (existsSync(join(cgroup, name)) ? readFileSync(join(cgroup, name), 'utf8') : '');
  // cgroup v2, or else v1. With no limit, the quota is "max" or -1.
  const text = read('cpu.max') || read('cpu/cpu.cfs_quota_us') + read('cpu/cpu.cfs_period_us');
  const [, quota, period] = /^(\d+)\s(\d+)/.exec(text) ?? [];
  return quota ? Number(quota) / Number(period) : Number.POSITIVE_INFINITY;
}
