import { beforeEach } from 'vitest';
import { collectTimers } from './scheduler.js';

// A server lasts until its file ends. Once the test that started it is over, its polling would only slow the rest.
beforeEach(collectTimers);
