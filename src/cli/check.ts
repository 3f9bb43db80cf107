import type { Command } from 'commander';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { report, table } from './output.js';

export function addCheck(program: Command): void {
  program
    .command('check')
    .description('validate the configuration and keys, reach each dependency, and issue a trial leaf')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        const { check } = await import('../app/check.js');
        const checks = await check(core);
        const failed = checks.filter(({ result }) => result === 'failed');
        report(options, { ok: failed.length === 0, checks }, () =>
          table(checks.map(({ result, name, detail }) => [result, name, detail])),
        );
        if (failed[0]) throw new Error(`the check of ${failed[0].name} failed: ${failed[0].detail}`);
      }),
    );
}
