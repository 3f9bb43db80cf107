import type { Command } from 'commander';
import type { AccessStatus, MachineStatus } from '../../admin/access/status.js';
import { NeedsOperator } from '../../runtime/errors.js';
import { adminCommand, withAdmin } from '../admin.js';
import { type JsonOption, jsonOption } from '../options.js';
import { report, table } from '../output.js';

export function addAccessStatus(access: Command): void {
  adminCommand(access, 'status')
    .description('show which machines have which version of their config, and any that Envoy rejected')
    .addOption(jsonOption())
    .action(async (options: JsonOption, command: Command) => {
      const status = await withAdmin(command, (admin) => admin('access status', {}));
      report(options, status, linesOf);
      if (status.servers === 0)
        throw new NeedsOperator(
          'no running server distributes policy; start one with access.directories or access.cluster',
        );
      if (status.problems.length > 0) throw new NeedsOperator('the policy is not in force everywhere');
    });
}

function linesOf({ machines, problems }: AccessStatus): string[] {
  const row = ({ workload, id, state, version = '-', latest = '-', detail = '' }: MachineStatus): string[] => [
    workload ?? id,
    state,
    version,
    latest,
    detail,
  ];
  return [
    ...(machines.length > 0 ? table([['MACHINE', 'STATE', 'VERSION', 'LATEST', 'DETAIL'], ...machines.map(row)]) : []),
    ...problems.map((problem) => `Problem: ${problem}`),
  ];
}
