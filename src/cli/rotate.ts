import type { Command } from 'commander';
import type { Core } from '../app/core.js';
import { requireRecord } from '../ca/context.js';
import type { Outcome } from '../ca/rotation/rotate.js';
import { vetSuccessor } from '../ca/rotation/successor.js';
import { NeedsOperator } from '../runtime/errors.js';
import { type JsonOption, jsonOption, withCore } from './options.js';
import { report } from './output.js';
import { addEmergency } from './rotate-emergency.js';
import { describeRotation, type RotationStatus, rotationStatus } from './rotate-status.js';

const DONE = {
  start: 'Started a rotation: the new root is being handed out, and the old one still signs.',
  switch: 'Switched: the new root signs, and the old one is still handed out.',
  finish: 'Finished: the outgoing root is no longer handed out.',
  abort: 'Aborted the rotation.',
  emergency: 'Replaced the root.',
};

type Options = JsonOption & { dryRun?: boolean };

/** Prints where things stand after `outcome`, and gives the alarm if there is one. */
async function show(
  core: Core,
  { took, record }: Outcome,
  options: Options,
  otherwise?: string,
): Promise<string | undefined> {
  const status = await rotationStatus(core, record);
  const headline = took ? DONE[took] : otherwise;
  report(options, { took: took ?? null, ...status }, () => [
    ...(headline ? [headline] : []),
    ...describeRotation(status, core.clock()),
  ]);
  return status.alarm;
}

/** `--json` and `--dry-run` belong to `rotate`, and hold for its subcommands too. */
function action(
  work: (core: Core, options: Options) => Promise<unknown>,
): (own: object, command: Command) => Promise<void> {
  return async (_own, command) => void (await withCore(command, (core) => work(core, command.optsWithGlobals())));
}

async function dryRun(
  core: Core,
  options: Options,
  would: (status: RotationStatus) => string | undefined,
): Promise<string | undefined> {
  const record = await requireRecord(core);
  const status = await rotationStatus(core, record);
  const step = would(status);
  if (step === 'start') await vetSuccessor(core, record);
  const headline = step ? `Would ${step}. Nothing was changed.` : 'Would do nothing.';
  report(options, { took: null, would: step ?? null, ...status }, () => [
    headline,
    ...describeRotation(status, core.clock()),
  ]);
  return status.alarm;
}

export function addRotate(program: Command): void {
  const rotate = program
    .command('rotate')
    .description('take the step of a root rotation that is due, if one is; safe to run from cron')
    .option('--dry-run', 'say what would be done, and change nothing')
    .addOption(jsonOption())
    .action(
      action(async (core, options) => {
        const alarm = options.dryRun
          ? await dryRun(core, options, ({ next }) => (next.due ? next.step : undefined))
          : await show(core, await core.rotation.step(), options, 'Nothing is due.');
        if (alarm) throw new NeedsOperator(alarm);
      }),
    );

  rotate
    .command('start')
    .description('start a rotation now, whatever the schedule says')
    .action(
      action(async (core, options) => {
        const alarm = options.dryRun
          ? await dryRun(core, options, ({ phase }) => (phase === 'stable' ? 'start' : undefined))
          : await show(core, await core.rotation.start(), options, 'A rotation is already under way.');
        if (alarm) throw new NeedsOperator(alarm);
      }),
    );

  rotate
    .command('status')
    .description('show the phase, the next step, and what it waits for')
    .action(action(async (core, options) => show(core, { record: await requireRecord(core) }, options)));

  rotate
    .command('abort')
    .description('go back to the old root, without a failed handshake')
    .action(
      action(async (core, options) =>
        options.dryRun
          ? dryRun(core, options, ({ phase, aborted }) => (phase === 'stable' || aborted ? undefined : 'abort'))
          : show(core, await core.rotation.abort(), options, 'There is no rotation to abort.'),
      ),
    );

  addEmergency(rotate);
}
