import { type Command, Option } from 'commander';
import type { ImportOptions, Place } from '../admin/istio.js';
import type { Core } from '../app/core.js';
import { readDuration } from '../runtime/settings.js';
import { DAY } from '../runtime/time.js';
import { argument, type JsonOption, jsonOption, withCore } from './options.js';
import { describeCertificate, report, table, when } from './output.js';
import { interruptibly } from './signals.js';

const filled = argument((text) => {
  if (text === '') throw new Error('must not be empty');
  return text;
});

function withPlace(command: Command, defaultSecret: string): Command {
  const directory = new Option('--directory <directory>', 'files in the cacerts layout, in place of a Secret');
  return command
    .option('--namespace <namespace>', "istiod's namespace (default: controllers.istioNamespace)", filled)
    .option('--secret <name>', `the Secret (default: ${defaultSecret})`, filled)
    .addOption(directory.argParser(filled).conflicts(['namespace', 'secret']))
    .addOption(jsonOption());
}

export function addImport(program: Command): void {
  const istio = program.command('import').description('take over an existing CA').command('istio');
  withPlace(istio, 'the one that istiod uses')
    .description("take over istiod's CA, without changing the root")
    .addOption(
      new Option('--leaf-ttl <duration>', 'the longest lifetime of the certificates that istiod has issued')
        .argParser(argument(readDuration))
        .default(DAY, '24h'),
    )
    .option('--if-needed', 'do nothing if there is a CA here already, or no mesh in the cluster')
    .action((options: ImportOptions & JsonOption, command: Command) =>
      withCore(command, (core) => runImport(core, options)),
    );
}

async function runImport(core: Core, options: ImportOptions & JsonOption): Promise<void> {
  const { importIstio } = await import('../admin/istio.js');
  const result = await importIstio(core, options);
  if (!result) return report(options, { imported: false }, () => ['There is nothing to import.']);
  const now = core.clock();
  report(options, result, ({ imported, origin, roots, horizon, warnings }) => [
    imported ? `Imported the CA from ${origin}.` : `The store already has the root of ${origin}.`,
    ...table([
      ...roots.map((root) => ['root', describeCertificate(root, now)]),
      ['leaves', `a rotation will wait for them until ${when(horizon, now)}`],
      ...warnings.map((warning) => ['warning', warning]),
    ]),
  ]);
}

export function addExport(program: Command): void {
  const istio = program.command('export').description('hand the CA to another program').command('istio');
  withPlace(istio, 'cacerts')
    .description('write the CA, with its private key, where istiod can use it')
    .option('--force', 'replace another CA that is there')
    .action((options: Place & JsonOption & { force?: boolean }, command: Command) =>
      withCore(command, async (core) => {
        const { exportIstio } = await import('../admin/istio.js');
        // It is let finish, so that a signal leaves neither half a CA nor a draft of its key.
        const result = await interruptibly(() => exportIstio(core, options));
        report(options, result, ({ written, destination, roots }) => [
          written ? `Wrote the CA to ${destination}.` : `${destination} already holds this CA.`,
          ...table(roots.map((root) => ['root', describeCertificate(root, core.clock())])),
        ]);
      }),
    );
}
