#!/usr/bin/env node
import { withoutHeapGrowth } from '../app/heap.js';
import { holdHangups } from './signals.js';

// First, since the commands take a while to load, and a SIGHUP in that time would end a server that is starting.
holdHangups();
// A reader such as `head` may close the pipe before we have finished, which is no failure of ours.
process.stdout.on('error', () => {});
const { runProgram } = await withoutHeapGrowth(() => import('./program.js'));
process.exitCode = await runProgram(process.argv.slice(2));
