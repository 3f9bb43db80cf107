import { createInterface } from 'node:readline';
import type { Command } from 'commander';
import type { EmergencyPreview } from '../admin/rotation.js';
import { NeedsOperator } from '../runtime/errors.js';
import { withAdmin } from './admin.js';
import type { JsonOption } from './options.js';
import { printable, report } from './output.js';
import { describeHolder, describeRotation } from './rotate-status.js';

interface Options extends JsonOption {
  readonly yes?: boolean;
  readonly keepNew?: boolean;
  readonly alone?: boolean;
  readonly dryRun?: boolean;
}

export function addEmergency(rotate: Command): void {
  rotate
    .command('emergency')
    .description('replace a stolen or expired root at once; handshakes fail until workloads have renewed')
    .option('--keep-new', 'keep the new root of the rotation under way, and drop only the old one')
    .option('--alone', 'make a new root here even if other CAs share the old one, and so cut this cluster off')
    .option('--yes', 'do not ask for confirmation')
    .action((_own, command: Command) =>
      withAdmin(command, async (admin) => {
        const options = command.optsWithGlobals<Options>();
        const { yes, dryRun, alone, keepNew = false } = options;
        const preview = await admin('rotate emergency --dry-run', { keepNew, alone });
        console.error(consequences(preview).map(printable).join('\n'));
        if (!dryRun && !yes) await confirm(preview.trustDomain);
        const result = await (dryRun
          ? admin('rotate status', {})
          : admin('rotate emergency', { epoch: preview.epoch, keepNew, alone }));
        const headline = result.took
          ? 'Replaced the root. Now restart istiod, ztunnel and every workload.'
          : 'Nothing was changed.';
        report(options, result, () => [headline, ...describeRotation(result, Date.now())]);
      }),
    );
}

function consequences({ dropped, dropsJwtKeys, holders, notCovered, sharing }: EmergencyPreview): string[] {
  return [
    'These roots will be dropped at once, and nothing will be cross-signed:',
    ...dropped.map((name) => `  ${name}`),
    'Workloads with a certificate under them will fail handshakes with those that have renewed. Machines cannot renew',
    'by such a certificate and must enrol again, and join tokens made under these roots stop working.',
    ...(dropsJwtKeys ? ['The JWT keys will be replaced too, so the JWT-SVIDs that are out stop working.'] : []),
    ...(sharing ? [`Warning: ${sharing}.`] : []),
    'Holders of unexpired certificates (at most 20 are shown; `castellan certs list --valid` has all):',
    ...holders.map((holder) => `  ${describeHolder(holder)}`),
    ...(holders.length > 0 ? [] : [notCovered.length > 0 ? '  none that is known' : '  none']),
    ...notCovered.map((text) => `Note: ${text}.`),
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
