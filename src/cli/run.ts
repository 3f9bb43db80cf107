import { type Command, CommanderError } from 'commander';
import { exitCodeOf, explain } from '../runtime/errors.js';
import { printable } from './output.js';

/** Runs one command line, and gives its exit code. `program` must have had `exitOverride` before its commands. */
export async function runCommandLine(program: Command, args: readonly string[]): Promise<number> {
  try {
    await program.parseAsync(args, { from: 'user' });
    return 0;
  } catch (error) {
    // Commander has already said what was wrong.
    if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : 2;
    console.error(`${program.name()}: ${explain(error).split('\n').map(printable).join('\n')}`);
    return exitCodeOf(error);
  }
}
