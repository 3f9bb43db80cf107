import { createInterface } from 'node:readline';
import type { Command } from 'commander';
import type { Core } from '../app/core.js';
import { requireRecord } from '../ca/context.js';
import { type AuthorityRecord, anchorsOf, generationsOf } from '../ca/record.js';
import { allHolders } from '../ca/rotation/report.js';
import { newerOf } from '../ca/rotation/rotate.js';
import { vetSuccessor } from '../ca/rotation/successor.js';
import { NeedsOperator } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { type JsonOption, withCore } from './options.js';
import { printable, report } from './output.js';
import { describeHolder, describeRotation, rotationStatus, summariseHolder } from './rotate-status.js';

interface Options extends JsonOption {
  readonly yes?: boolean;
  readonly keepNew?: boolean;
  readonly dryRun?: boolean;
}

export function addEmergency(rotate: Command): void {
  rotate
    .command('emergency')
    .description('replace a stolen or expired root at once; handshakes fail until workloads have renewed')
    .option('--keep-new', 'keep the new root of the rotation under way, and drop only the old one')
    .option('--yes', 'do not ask for confirmation')
    .action((_own, command: Command) =>
      withCore(command, async (core) => {
        const options = command.optsWithGlobals<Options>();
        const { yes, dryRun, keepNew = false } = options;
        const before = await requireRecord(core);
        if (!keepNew) await vetSuccessor(core, before);
        console.error((await consequences(core, before, keepNew)).map(printable).join('\n'));
        if (!dryRun && !yes) await confirm(core.trustDomain);
        const { took = null, record } = dryRun
          ? { record: before }
          : await core.rotation.emergency(before.epoch, { keepNew });
        const status = await rotationStatus(core, record);
        const headline = took
          ? 'Replaced the root. Now restart istiod, ztunnel and every workload.'
          : 'Nothing was changed.';
        report(options, { took, ...status }, () => [headline, ...describeRotation(status, core.clock())]);
      }),
    );
}

async function consequences({ ledger, clock }: Core, record: AuthorityRecord, keepNew: boolean): Promise<string[]> {
  const kept = keepNew ? newerOf(record).anchors : [];
  const dropped = generationsOf(record)
    .flatMap(anchorsOf)
    .filter(({ caId }) => !kept.includes(caId));
  const holders =
    ledger && (await allHolders(ledger, clock())).map((holder) => describeHolder(summariseHolder(holder)));
  const unknown = `not known, as this store keeps no ledger; some may be valid until ${formatTime(record.horizon)}`;
  return [
    'These roots will be dropped at once, and nothing will be cross-signed:',
    ...dropped.map(({ name }) => `  ${name}`),
    'Workloads with a certificate under them will fail handshakes with those that have renewed. Machines cannot renew',
    'by such a certificate and must enrol again, and join tokens made under these roots stop working.',
    'Holders of unexpired certificates (at most 20 are shown; `castellan certs list --valid` has all):',
    ...(holders?.length === 0 ? ['none'] : (holders ?? [unknown])).map((line) => `  ${line}`),
  ];
}

async function confirm(trustDomain: string): Promise<void> {
  process.stderr.write(`Type the trust domain (${trustDomain}) to go on: `);
  let answer = '';
  for await (answer of createInterface({ input: process.stdin })) break;
  process.stdin.destroy();
  if (answer.trim().toLowerCase() !== trustDomain)
    throw new NeedsOperator('not confirmed, so nothing was changed; --yes confirms in a script');
}
