#!/usr/bin/env node
import { holdHangups } from './signals.js';

// First, since the commands take a while to load, and a SIGHUP in that time would end a server that is starting.
holdHangups();
await import('./program.js');
