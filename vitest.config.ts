import { availableParallelism } from 'node:os';
import { defineConfig } from 'vitest/config';
import { LOOPBACK_ONLY } from './test/support/process.js';

const shared = {
  env: LOOPBACK_ONLY,
  setupFiles: ['test/support/setup.ts'],
  expect: { poll: { timeout: 30_000, interval: 20 } },
};

// These suites download nothing, so they have no use for the machine's own roots, which are slow to load.
const env = { ...LOOPBACK_ONLY, NODE_EXTRA_CA_CERTS: '', GRPC_DEFAULT_SSL_ROOTS_FILE_PATH: '' };
const selfContained = { ...shared, env, testTimeout: 120_000, hookTimeout: 120_000 };

const inProcess = {
  ...selfContained,
  // Loading the server takes longer than most files' tests, so each worker does it once.
  isolate: false,
  setupFiles: [...shared.setupFiles, 'test/support/setup-unit.ts'],
  // A larger young generation needs fewer collections.
  execArgv: ['--max-semi-space-size=64'],
};

const withPrograms = {
  ...shared,
  expect: { poll: { timeout: 30_000, interval: 100 } },
  testTimeout: 300_000,
  hookTimeout: 900_000,
};

const [SLOW, PROCESS, INTEGRATION, ISTIO] = [
  'test/**/*.slow.test.ts',
  'test/process/**/*.test.ts',
  'test/integration/**/*.test.ts',
  'test/istio/*.test.ts',
];

export default defineConfig({
  test: {
    // One more than the cores, to use the time in which a test waits.
    maxWorkers: Math.min(availableParallelism() + 1, 8),
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: [SLOW, PROCESS, INTEGRATION, ISTIO],
          ...inProcess,
          setupFiles: [...inProcess.setupFiles, 'test/support/setup-unthreaded.ts'],
        },
      },
      { test: { name: 'slow', include: [SLOW], ...inProcess } },
      {
        test: {
          name: 'process',
          include: [PROCESS],
          ...selfContained,
          env: { ...env, TEST_BUILT_COMMAND: 'true' },
          testTimeout: withPrograms.testTimeout,
        },
      },
      { test: { name: 'integration', include: [INTEGRATION], ...withPrograms } },
      // Istio's programs listen on fixed ports.
      { test: { name: 'istio', include: [ISTIO], ...withPrograms, fileParallelism: false } },
    ],
  },
});
