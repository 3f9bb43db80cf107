import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { type Command, Option } from 'commander';
import type { Core } from '../app/core.js';
import { readRecord, requireRecord } from '../ca/context.js';
import { type KeyChoice, pendingKey, settleKey } from '../ca/keys/pending-keys.js';
import { anchorsOf, type Generation, generationsOf, shareAnchor } from '../ca/record.js';
import { installAtOnce, prepareIntermediate } from '../ca/sources/install.js';
import type { Config } from '../config/schema.js';
import { createCaCsr, parseSubject, type Subject } from '../pki/ca-csr.js';
import type { Certificate } from '../pki/certificate.js';
import { readExported } from '../pki/exported.js';
import { rootOf } from '../pki/path.js';
import { explain, NeedsOperator, UsageError } from '../runtime/errors.js';
import { argument, type JsonOption, jsonOption, withCore } from './options.js';
import { describeCertificate, report, summarise, table } from './output.js';

interface InstallOptions extends JsonOption {
  readonly roots?: string;
  readonly rotate?: boolean;
  readonly emergency?: boolean;
  readonly yes?: boolean;
}

const MAX_FILE_BYTES = 1024 * 1024;

const SAME_KEY =
  'the new intermediate has the same key as the old; if that key was stolen, the thief can still sign: certify a new key under yet another root';

const OUTCOMES = {
  installed: 'Installed. `castellan serve` can start.',
  renewed: 'Installed. Running servers take it up by themselves.',
  rotating: 'A rotation to its root has started; follow it with `castellan rotate status`.',
  replaced: 'Installed. Its root is the only one trusted now, so restart every workload.',
};

export function addIntermediate(program: Command): void {
  const intermediate = program.command('intermediate').description('have the CA key certified by an offline root');

  intermediate
    .command('csr')
    .description('make a key in the key store, unless one is waiting, and print a CSR for it')
    .option('--subject <name>', 'as in "/O=Example/CN=Mesh CA"', argument(parseSubject))
    .option('--new-key', 'make another key, even though one is waiting')
    .option('--out <file>', 'write the CSR here')
    .action(({ subject, newKey, out }: { subject?: Subject; newKey?: boolean; out?: string }, command: Command) =>
      withCore(command, async (core) => {
        const choice = keyChoiceOf(core.config);
        if (newKey && choice.key) throw new UsageError('the settings name a key; remove that setting, or --new-key');
        const signer = await core.keys.open(await pendingKey(core, choice, newKey));
        const csr = await createCaCsr(signer, { trustDomain: core.trustDomain, subject });
        if (out) writeFileSync(out, csr);
        else process.stdout.write(csr);
      }),
    );

  intermediate
    .command('install')
    .description('start signing with the certificate that was made from the CSR')
    .argument('<file...>', 'the certificate, the CAs above it and the root: PEM, DER or PKCS#7, in any order')
    .option('--roots <file>', 'every root to hand out (default: the root of the chain, and those in use beside it)')
    .option('--rotate', 'if it is under another root, start a rotation to that one')
    .addOption(new Option('--emergency', 'trust its root alone, at once').conflicts('rotate'))
    .option('--yes', 'confirm --emergency')
    .addOption(jsonOption())
    .action((files: string[], options: InstallOptions, command: Command) =>
      withCore(command, async (core) => {
        const roots = options.roots === undefined ? undefined : readFile(options.roots);
        const signed = { certificates: files.flatMap(readFile), roots };
        const { generation, bundle } = await prepareIntermediate(core, keyChoiceOf(core.config), signed);
        const warnings = [...bundle.warnings];
        if (options.emergency && (await keepsKey(core, generation))) warnings.push(SAME_KEY);
        const outcome = await install(core, generation, options);
        if (generation.held) await settleKey(core, generation.held.key);

        const [certificate, root] = [summarise(bundle.certificate), summarise(rootOf(bundle.path))];
        report(options, { outcome, certificate, root, warnings }, () => [
          ...table([
            ['Intermediate', describeCertificate(certificate, core.clock())],
            ['Root', describeCertificate(root, core.clock())],
            ...warnings.map((warning) => ['Warning', warning]),
          ]),
          OUTCOMES[outcome],
        ]);
      }),
    );
}

async function install(core: Core, generation: Generation, options: InstallOptions): Promise<keyof typeof OUTCOMES> {
  if (options.emergency) return replaceRoots(core, generation, options);
  const outcome = await installAtOnce(core, generation);
  if (outcome) return outcome;
  if (!options.rotate) {
    throw new NeedsOperator(
      `the intermediate is under root "${anchorsOf(generation)[0]?.name}", which is not the one in use; add --rotate to move to it with nobody cut off, or --emergency to drop the old root at once`,
    );
  }
  if ((await core.rotation.start(generation)).took) return 'rotating';
  throw new NeedsOperator('another rotation is under way; let it finish, or run `castellan rotate abort`');
}

async function replaceRoots(core: Core, next: Generation, { yes }: InstallOptions): Promise<'replaced'> {
  const { current, epoch } = await requireRecord(core);
  if (shareAnchor(current, next)) {
    throw new UsageError(
      'the intermediate is under the root in use, where the old one stays valid until it expires; to renew, leave out --emergency, and to shut out a stolen key, use another root',
    );
  }
  if (!yes) {
    throw new NeedsOperator(
      'this drops the old root at once, and workloads cannot reach each other until they have the new one; add --yes to go ahead',
    );
  }
  await core.rotation.emergency(epoch, { keepNew: false, next });
  return 'replaced';
}

async function keepsKey(core: Core, next: Generation): Promise<boolean> {
  const record = await readRecord(core);
  return record !== undefined && generationsOf(record).some(({ held }) => isDeepStrictEqual(held?.key, next.held?.key));
}

function keyChoiceOf({ authority }: Config): KeyChoice {
  for (const settings of [authority.next, authority]) {
    if (settings?.mode === 'intermediate' && !settings.directory && !settings.upstream) return settings;
  }
  throw new UsageError('set authority, or authority.next, to { mode: intermediate } with no directory or upstream');
}

function readFile(file: string): Certificate[] {
  try {
    if (statSync(file).size > MAX_FILE_BYTES) throw new Error('it is larger than 1 MiB');
    return readExported(readFileSync(file));
  } catch (error) {
    throw new UsageError(`${file} cannot be used: ${explain(error)}`);
  }
}
