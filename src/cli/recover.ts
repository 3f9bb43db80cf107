import { type Command, Option } from 'commander';
import { initCa, keepRecord, startOver } from '../admin/recovery.js';
import { UsageError } from '../runtime/errors.js';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { describeCertificate, report, table } from './output.js';

interface Options extends JsonOption {
  readonly keep?: 'store' | 'replica';
  readonly startOver?: boolean;
}

const KEPT = {
  store: "Kept the store's record. Restart every replica that reports a fork.",
  replica: 'A replica has written its record back. Start the other replicas again.',
};

function rootLines({ roots }: Awaited<ReturnType<typeof keepRecord>>, now: number): string[] {
  return table(roots.map((root) => ['Root', `${describeCertificate(root, now)}; SHA-256 ${root.sha256}`]));
}

export function addInit(program: Command): void {
  program
    .command('init')
    .description('set the CA up, once; with authority.create: false nothing else makes a first root')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async (core) =>
        report(options, await initCa(core), (result) => [
          result.created ? 'Set up a new CA.' : 'The store already holds this CA. Nothing was changed.',
          ...rootLines(result, core.clock()),
        ]),
      ),
    );
}

export function addRecover(program: Command): void {
  program
    .command('recover')
    .description("decide what holds when the CA's state is lost, old or contradictory")
    .addOption(
      new Option('--keep <whose>', "go on with the store's CA record, or with a running replica's").choices([
        'store',
        'replica',
      ]),
    )
    .addOption(new Option('--start-over', 'give up a CA whose record is lost; its mesh is cut off').conflicts('keep'))
    .addOption(jsonOption())
    .action((options: Options, command: Command) => {
      const { keep } = options;
      if (!keep && !options.startOver) throw new UsageError('give --keep store, --keep replica or --start-over');
      return withCore(command, async (core) => {
        if (keep) {
          const kept = await keepRecord(core, keep);
          return report(options, { kept: keep, ...kept }, () => [KEPT[keep], ...rootLines(kept, core.clock())]);
        }
        await startOver(core);
        report(options, { startOver: true }, () => [
          'Gave up the earlier CA. Set up the next with `castellan init`, `import istio` or `intermediate install`.',
        ]);
      });
    });
}
