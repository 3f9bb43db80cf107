import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { z } from 'zod';

const MAX_WORKERS = 256;

export const workersSetting = z
  .union([z.int().min(1).max(MAX_WORKERS), z.literal('auto')], {
    error: `must be auto, or a whole number from 1 to ${MAX_WORKERS}`,
  })
  .default(1);

/** Node 20 counts the machine's cores even where a container may use only a part of them. */
export function workerCount(setting: z.output<typeof workersSetting>, quotaFile = '/sys/fs/cgroup/cpu.max'): number {
  if (setting !== 'auto') return setting;
  const [, quota, period] = /^(\d+) (\d+)/.exec(existsSync(quotaFile) ? readFileSync(quotaFile, 'utf8') : '') ?? [];
  return Math.min(availableParallelism(), quota ? Math.ceil(Number(quota) / Number(period)) : MAX_WORKERS);
}
