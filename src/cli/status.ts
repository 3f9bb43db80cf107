import type { Command } from 'commander';
import { adminCommand, withAdmin } from './admin.js';
import { type JsonOption, jsonOption } from './options.js';
import { describeCertificate, report, table, when } from './output.js';

export function addStatus(program: Command): void {
  adminCommand(program, 'status')
    .description("show the CA's state and health")
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withAdmin(command, async (admin) => {
        const now = Date.now();
        report(options, await admin('status', {}), (status) =>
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
