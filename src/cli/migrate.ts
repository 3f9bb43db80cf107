import { resolve } from 'node:path';
import type { Command } from 'commander';
import { announceTransfer } from '../admin/backup/transfer.js';
import { migrateCa } from '../admin/backups.js';
import { openCore } from '../app/core.js';
import { keepHeapSmall } from '../app/heap.js';
import { createLog } from '../runtime/log.js';
import { isInUse } from '../store/registry.js';
import { readConfigFile } from './config-file.js';
import { lacksDataDirectory } from './data-directory.js';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { report, table } from './output.js';

export function addMigrate(program: Command): void {
  program
    .command('migrate')
    .description('copy a stopped CA into the empty store that --config names')
    .requiredOption('--from <file>', 'the configuration that it had')
    .option('--no-ledger', 'leave the ledger behind')
    .addOption(jsonOption())
    .hook('preAction', keepHeapSmall)
    .action(async (options: JsonOption & { from: string; ledger: boolean }, command: Command) => {
      const result = await withCore(command, async (target) => {
        await announceTransfer(target);
        const { config: old } = readConfigFile(options.from);
        if (lacksDataDirectory(old))
          throw new Error(`there is no CA to copy: ${old.dataDir} does not exist; check --from`);
        if (await isInUse(old.store, old)) {
          throw new Error(`the store in ${old.dataDir} is in use; stop its server, so that nothing is left behind`);
        }
        const source = await openCore(old, { log: createLog('warn') });
        return migrateCa(source, target, { ...options, from: resolve(options.from) }).finally(source.close);
      });
      report(options, result, ({ changed, ...counts }) => {
        if (!changed) return ['This CA has been migrated here already. Nothing was changed.'];
        return [
          ...table([
            ['Records', String(counts.records)],
            ['Keys', String(counts.keys)],
            ['Certificates', String(counts.certificates)],
          ]),
          '',
          'All were read back and compared. Start the server with the new configuration, and never again with the old.',
        ];
      });
    });
}
