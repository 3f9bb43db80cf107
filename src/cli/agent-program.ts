import { Command } from 'commander';
import { VERSION } from '../runtime/package.js';
import { defineAgent } from './agent.js';
import { runCommandLine } from './run.js';

export function runAgentProgram(args: readonly string[]): Promise<number> {
  const program = new Command('castellan-agent')
    .version(VERSION)
    .option('-c, --config <file>', "the agent's settings, in YAML or JSON")
    .exitOverride();
  defineAgent(program);
  return runCommandLine(program, args);
}
