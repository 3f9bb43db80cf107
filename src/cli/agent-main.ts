#!/usr/bin/env node
// The entry point of dist/castellan-agent.mjs, which is `castellan agent` alone.
import { setFlagsFromString } from 'node:v8';
import { holdHangups } from './signals.js';

holdHangups();
process.stdout.on('error', () => {});
// An agent is idle nearly all its life, so memory counts for more than speed: no compilers, and a young heap that stays small.
setFlagsFromString('--no-opt --no-sparkplug --semi-space-growth-factor=1');
const { runAgentProgram } = await import('./agent-program.js');
process.exitCode = await runAgentProgram(process.argv.slice(2));
