import type { Command } from 'commander';
import type { RotationAction, RotationResult } from '../admin/rotation.js';
import { NeedsOperator } from '../runtime/errors.js';
import { adminCommand, withAdmin } from './admin.js';
import { type JsonOption, jsonOption } from './options.js';
import { report } from './output.js';
import { addEmergency } from './rotate-emergency.js';
import { addReport, readPeers } from './rotate-peers.js';
import { describeRotation } from './rotate-status.js';

const DONE = {
  start: 'Started a rotation: the new root is in the trust bundle, and the old one still signs.',
  switch: 'Switched: the new root signs, and the old one is still in the trust bundle.',
  finish: 'Finished: the outgoing root has left the trust bundle.',
  abort: 'Aborted the rotation.',
  emergency: 'Replaced the root.',
};

const NOT_DONE = {
  step: 'Nothing is due.',
  start: 'A rotation is already under way.',
  abort: 'There is no rotation to abort.',
};

function headlineOf({ took, would, missingRoots }: RotationResult, action: RotationAction): string {
  if (would === undefined && missingRoots) return 'The switch waits until every cluster has the new root.';
  if (would === undefined) return took ? DONE[took] : NOT_DONE[action];
  return would ? `Would ${would}. Nothing was changed.` : 'Would do nothing.';
}

/** `--json`, `--dry-run` and `--peers` belong to `rotate`, and hold for its subcommands too. */
function taking(action: RotationAction): (own: object, command: Command) => Promise<void> {
  return (_own, command) =>
    withAdmin(command, async (admin) => {
      const options = command.optsWithGlobals<JsonOption & { dryRun?: boolean; peers?: string }>();
      const peers = options.peers === undefined ? undefined : await readPeers(options.peers);
      const result = await admin(action === 'step' ? 'rotate' : `rotate ${action}`, { dryRun: options.dryRun, peers });
      report(options, result, () => [headlineOf(result, action), ...describeRotation(result, Date.now())]);
      if (result.alarm && action !== 'abort') throw new NeedsOperator(result.alarm);
    });
}

export function addRotate(program: Command): void {
  const parent = adminCommand(program, 'rotate')
    .description('take the step of a root rotation that is due, if one is; safe to run from cron')
    .option('--dry-run', 'say what would be done, and change nothing')
    .option('--peers <file>', 'the reports of the CAs that share the root, or - for standard input')
    .addOption(jsonOption())
    .action(taking('step'));

  parent.command('start').description('start a rotation now, whatever the schedule says').action(taking('start'));

  parent
    .command('status')
    .description('show the phase, the next step, and what it waits for')
    .action((_own, command: Command) =>
      withAdmin(command, async (admin) =>
        report(command.optsWithGlobals(), await admin('rotate status', {}), (status) =>
          describeRotation(status, Date.now()),
        ),
      ),
    );

  parent.command('abort').description('go back to the old root, without a failed handshake').action(taking('abort'));

  addReport(parent);
  addEmergency(parent);
}
