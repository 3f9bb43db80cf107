import { mkdirSync } from 'node:fs';
import os from 'node:os';
import { join } from 'node:path';
import { describe, expect, test, vi } from 'vitest';
import { workerCount } from '../../src/config/workers.js';
import { replaceBuiltin } from '../support/builtins.js';
import { scratch, writeFiles } from '../support/directory.js';

function cgroupV1(quota: number) {
  const cgroup = scratch();
  mkdirSync(join(cgroup, 'cpu'));
  writeFiles(join(cgroup, 'cpu'), { 'cpu.cfs_quota_us': `${quota}\n`, 'cpu.cfs_period_us': '100000\n' });
  return cgroup;
}
const cgroupV2 = (quota: number | 'max') => scratch({ 'cpu.max': `${quota} 100000\n` });

function onMachine(cores: number, memoryLimit = 0) {
  replaceBuiltin(os, 'availableParallelism', () => cores);
  vi.spyOn(process, 'constrainedMemory').mockReturnValue(memoryLimit);
}

describe('server.workers: auto', () => {
  test.each([
    [50_000, 1],
    [150_000, 1],
    [400_000, 4],
    [10_000_000, 64],
  ])('on 64 cores, with a quota of %i µs in 100 ms, is %i', (quota, workers) => {
    onMachine(64);
    expect([workerCount('auto', cgroupV1(quota)), workerCount('auto', cgroupV2(quota))]).toEqual([workers, workers]);
  });

  test('is the number of cores where nothing is limited, up to 256', () => {
    onMachine(64, 2 ** 64);
    for (const cgroup of [scratch(), cgroupV1(-1), cgroupV2('max')]) expect(workerCount('auto', cgroup)).toBe(64);
    onMachine(384);
    expect(workerCount('auto', scratch())).toBe(256);
  });

  test.each([
    [2 ** 26, 1],
    [580e6, 2],
    [2 ** 30, 3],
  ])('on 64 cores, with a memory limit of %i bytes, is %i', (limit, workers) => {
    onMachine(64, limit);
    expect(workerCount('auto', scratch())).toBe(workers);
  });
});

test('a number of workers is taken as it is, whatever the limits', () => {
  onMachine(1, 2 ** 26);
  expect(workerCount(8, cgroupV2(50_000))).toBe(8);
});
