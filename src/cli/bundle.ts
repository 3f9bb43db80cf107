import { type Command, Option } from 'commander';
import { trustBundle } from '../admin/bundle.js';
import { type JsonOption, withCore } from './options.js';

export function addBundle(program: Command): void {
  program
    .command('bundle')
    .description('print the trust bundle')
    .addOption(
      new Option('--format <format>', 'PEM, or a SPIFFE bundle in JSON').choices(['pem', 'spiffe']).default('pem'),
    )
    .option('--json', 'the same as --format spiffe')
    .action(({ format, json }: JsonOption & { format: string }, command: Command) =>
      withCore(command, async (core) => {
        const { pem, spiffe } = await trustBundle(core);
        if (format === 'pem' && !json) process.stdout.write(pem);
        else console.log(JSON.stringify(spiffe, null, 2));
      }),
    );
}
