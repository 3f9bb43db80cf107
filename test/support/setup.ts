import { syncBuiltinESMExports } from 'node:module';
import { afterAll, vi } from 'vitest';
import { removeScratch } from './directory.js';
import { stopEmbedded } from './embedded.js';
import { killLeftovers } from './process.js';

// The next file may run in this process, with these modules, so each leaves them as it found them.
afterAll(async () => {
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs().unstubAllGlobals();
  syncBuiltinESMExports();
  await stopEmbedded();
  await killLeftovers();
  removeScratch();
});
