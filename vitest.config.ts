import { defineConfig } from 'vitest/config';
import { LOOPBACK_ONLY } from './test/support/process.js';

const shared = {
  env: LOOPBACK_ONLY,
  setupFiles: ['test/support/setup.ts'],
  expect: { poll: { timeout: 30_000, interval: 100 } },
};
const slow = { ...shared, testTimeout: 300_000, hookTimeout: 900_000, fileParallelism: false };

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: ['test/integration/**', 'test/istio/**'],
          ...shared,
          testTimeout: 120_000,
          hookTimeout: 120_000,
        },
      },
      { test: { name: 'integration', include: ['test/integration/**/*.test.ts'], ...slow } },
      { test: { name: 'istio', include: ['test/istio/**/*.test.ts'], ...slow } },
    ],
  },
});
