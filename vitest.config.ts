import { defineConfig } from 'vitest/config';

// Cloud SDKs and Istio's agent look for metadata services unless told not to.
const env = {
  AWS_EC2_METADATA_DISABLED: 'true',
  AWS_ACCESS_KEY_ID: 'test',
  AWS_SECRET_ACCESS_KEY: 'test',
  METADATA_SERVER_DETECTION: 'none',
  CLOUD_PLATFORM: 'none',
};
const polling = { poll: { timeout: 30_000, interval: 100 } };
const slow = { env, expect: polling, testTimeout: 300_000, hookTimeout: 900_000, fileParallelism: false };

export default defineConfig({
  test: {
    projects: [
      {
        test: {
          name: 'unit',
          include: ['test/**/*.test.ts'],
          exclude: ['test/integration/**', 'test/istio/**'],
          env,
          expect: polling,
          testTimeout: 120_000,
          hookTimeout: 120_000,
        },
      },
      { test: { name: 'integration', include: ['test/integration/**/*.test.ts'], ...slow } },
      { test: { name: 'istio', include: ['test/istio/**/*.test.ts'], ...slow } },
    ],
  },
});
