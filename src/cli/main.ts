#!/usr/bin/env node
import { withoutHeapGrowth } from '../app/heap.js';
import { holdHangups } from './signals.js';

// First, since the commands take a while to load, and a SIGHUP in that time would end a server that is starting.
holdHangups();
// A reader such as `head` may close the pipe before we have finished, which is no failure of ours.
process.stdout.on('error', () => {});
const load = () => import('./program.js');
// Holding the heap back makes loading slower on Node 20, which is worth it only for a server.
const { runProgram } = await (process.argv.includes('serve') ? withoutHeapGrowth(load) : load());
process.exitCode = await runProgram(process.argv.slice(2));
