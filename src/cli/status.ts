import type { Command } from 'commander';
import { caStatus } from '../admin/status.js';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { describeCertificate, report, table, when } from './output.js';

export function addStatus(program: Command): void {
  program
    .command('status')
    .description("show the CA's state and health")
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        const now = core.clock();
        report(options, await caStatus(core), (status) =>
          table([
            ['Trust domain', status.trustDomain],
            ['Mode', status.mode],
            ['Rotation', status.phase],
            ['Store', status.store],
            ...(status.key ? [['Key', `${status.key.reference} (${status.key.store})`]] : []),
            ...status.intermediates.map((ca) => ['Intermediate', describeCertificate(ca, now)]),
            ...status.roots.map((ca) => ['Root', describeCertificate(ca, now)]),
            ...status.issuers.map(({ host, signsUntil }) => [
              'Issuer',
              `${host} can sign unaided until ${when(signsUntil, now)}`,
            ]),
            ['Leaves', status.horizon ? `none is valid after ${status.horizon}` : 'none has been issued'],
            ...status.problems.map((problem) => ['Problem', problem]),
          ]),
        );
      }),
    );
}
