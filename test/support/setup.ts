import { afterAll } from 'vitest';
import { removeScratch } from './directory.js';
import { stopEmbedded } from './embedded.js';
import { killLeftovers } from './process.js';

afterAll(async () => {
  await stopEmbedded();
  await killLeftovers();
  removeScratch();
});
