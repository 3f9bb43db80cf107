import { readFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { readBackup } from '../admin/backup/backup-file.js';
import { announceTransfer } from '../admin/backup/transfer.js';
import { backUp, restoreBackup } from '../admin/backups.js';
import { keepHeapSmall } from '../app/heap.js';
import { UsageError } from '../runtime/errors.js';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { note, report, table, when } from './output.js';
import { interruptibly } from './signals.js';

interface FileOptions extends JsonOption {
  readonly passphraseFile?: string;
}

const passphraseOption = (): Option =>
  new Option('--passphrase-file <file>', 'holds the passphrase (default: $CASTELLAN_BACKUP_PASSPHRASE, or none)');

/** One that is set but empty is a mistake, and must not lead to an unencrypted file. */
function passphraseOf({ passphraseFile }: FileOptions): string | undefined {
  let text = process.env.CASTELLAN_BACKUP_PASSPHRASE;
  try {
    if (passphraseFile !== undefined) text = readFileSync(passphraseFile, 'utf8');
  } catch (cause) {
    throw new UsageError('cannot read --passphrase-file', { cause });
  }
  if (text === undefined) return undefined;
  const origin = passphraseFile ?? 'CASTELLAN_BACKUP_PASSPHRASE';
  if (text.trim() === '') throw new UsageError(`${origin} is empty; put the passphrase in it`);
  if (/[\0\uFFFD]/.test(text)) throw new UsageError(`${origin} is not UTF-8 text; save it as UTF-8`);
  return text.trim();
}

export function addBackup(program: Command): void {
  program
    .command('backup')
    .description("write the CA's records, keys and ledger to one file; the server may be running")
    .requiredOption('--out <file>', 'a new file')
    .addOption(passphraseOption())
    .addOption(jsonOption())
    .hook('preAction', keepHeapSmall)
    .action((options: FileOptions & { out: string }, command: Command) =>
      withCore(command, async (core) => {
        const passphrase = passphraseOf(options);
        const { warnings, ...result } = await interruptibly((signal) =>
          backUp(core, { file: options.out, passphrase, signal }),
        );
        report(options, result, () =>
          table([
            ['File', `${result.file} (${result.encrypted ? 'encrypted' : 'NOT encrypted'})`],
            ['Records', String(result.records)],
            ['Private keys', String(result.keys)],
            ['Certificates', String(result.certificates)],
            ...result.leftOut.map((what) => ['Not in it', what]),
          ]),
        );
        note(warnings, 'Warning');
      }),
    );

  program
    .command('restore')
    .description('fill an empty store from a backup')
    .requiredOption('--from <file>', 'the backup')
    .addOption(passphraseOption())
    .option('--no-ledger', 'leave the ledger behind')
    .addOption(jsonOption())
    .hook('preAction', keepHeapSmall)
    .action(async (options: FileOptions & { from: string; ledger: boolean }, command: Command) => {
      await withCore(command, async (core) => {
        await announceTransfer(core);
        const backup = await readBackup(options.from, passphraseOf(options));
        report(
          options,
          await restoreBackup(core, backup, options),
          ({ changed, takenAt, phase, roots, warnings, ...restored }) => {
            if (!changed) return ['This backup has been restored here already. Nothing was changed.'];
            return [
              ...table([
                ['Taken', when(takenAt, core.clock())],
                ['Records', String(restored.records)],
                ['Keys', String(restored.keys)],
                ['Certificates', String(restored.certificates)],
                ['Join tokens', `${restored.revokedTokens} revoked, since they may have been used`],
                ['Rotation', phase],
                ...roots.map(({ subject, sha256 }) => ['Root', `${subject}; SHA-256 ${sha256}`]),
                ...warnings.map((warning) => ['Warning', warning]),
              ]),
              '',
              `Nothing after ${takenAt} is in the backup. Before you start the server:`,
              '- Repeat every `castellan revoke` and `castellan machines forget` since then.',
              '- Check that these are the roots that your workloads trust, and that none was dropped in an emergency.',
              '- Make sure that the old server cannot start again.',
            ];
          },
        );
      });
    });
}
