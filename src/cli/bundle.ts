import { type Command, Option } from 'commander';
import { requireRecord } from '../ca/context.js';
import { spiffeBundleOf, trustOf } from '../ca/trust.js';
import { type JsonOption, withCore } from './options.js';

export function addBundle(program: Command): void {
  program
    .command('bundle')
    .description('print the roots that are handed out')
    .addOption(
      new Option('--format <format>', 'PEM, or a SPIFFE bundle in JSON').choices(['pem', 'spiffe']).default('pem'),
    )
    .option('--json', 'the same as --format spiffe')
    .action(({ format, json }: JsonOption & { format: string }, command: Command) =>
      withCore(command, async (core) => {
        const trust = trustOf(await requireRecord(core));
        if (format === 'pem' && !json) process.stdout.write(trust.rootsPem);
        else console.log(JSON.stringify(spiffeBundleOf(trust, core.config.rotation.minWait), null, 2));
      }),
    );
}
