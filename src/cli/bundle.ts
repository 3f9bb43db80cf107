import { type Command, Option } from 'commander';
import { adminCommand, withAdmin } from './admin.js';
import type { JsonOption } from './options.js';
import { note } from './output.js';

export function addBundle(program: Command): void {
  adminCommand(program, 'bundle')
    .description('print the trust bundle')
    .addOption(
      new Option('--format <format>', 'PEM, or a SPIFFE bundle in JSON').choices(['pem', 'spiffe']).default('pem'),
    )
    .option('--json', 'the same as --format spiffe')
    .action(({ format, json }: JsonOption & { format: string }, command: Command) =>
      withAdmin(command, async (admin) => {
        const { pem, spiffe, warnings } = await admin('bundle', {});
        if (format === 'pem' && !json) process.stdout.write(pem);
        else console.log(JSON.stringify(spiffe, null, 2));
        note(warnings, 'Warning');
      }),
    );
}
