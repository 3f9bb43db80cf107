import { isDeepStrictEqual } from 'node:util';
import { auditedCertificate } from '../audit/certificate.js';
import { type CaContext, readRecord } from '../ca/context.js';
import { refuseOldRecord, requireRecord } from '../ca/continuity/creation.js';
import { type KeyChoice, pendingKey, settleKey } from '../ca/keys/pending-keys.js';
import { anchorsOf, type Generation, generationsOf, shareAnchor } from '../ca/record.js';
import { vetSharedEmergency } from '../ca/rotation/shared-root.js';
import { installAtOnce, prepareIntermediate, type SignedChain } from '../ca/sources/install.js';
import { createCaCsr, type Subject } from '../pki/ca-csr.js';
import { rootOf } from '../pki/path.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import { audited } from './audited.js';
import { summarise } from './certificate-summary.js';
import type { AdminSettings, Using } from './context.js';

type InstallContext = CaContext & Using<'config' | 'rotation'>;
type InstallOutcome = 'installed' | 'renewed' | 'rotating' | 'replaced';

export interface CsrRequest {
  readonly subject?: Subject;
  /** Make another key, even though one is waiting. */
  readonly newKey?: boolean;
}

export interface Installation extends SignedChain {
  /** If it is under another root, start a rotation to that one. */
  readonly rotate?: boolean;
  /** Trust its root alone, at once. It needs `yes`. */
  readonly emergency?: boolean;
  readonly yes?: boolean;
}

const SAME_KEY =
  'the new intermediate has the same key as the old; if that key was stolen, the thief can still sign: certify a new key under yet another root';

/** Makes a key in the key store, unless one is waiting, and gives a CSR for it as PEM. */
export async function intermediateCsr(
  context: CaContext & Using<'config'>,
  { subject, newKey }: CsrRequest = {},
): Promise<string> {
  const choice = keyChoiceOf(context.config);
  if (newKey && choice.key) throw new UsageError('the settings name a key; remove that setting, or --new-key');
  async function request() {
    const key = await pendingKey(context, choice, newKey);
    return { key, csr: await createCaCsr(await context.keys.open(key), { trustDomain: context.trustDomain, subject }) };
  }
  return (await audited(context, { command: 'intermediate csr', newKey }, request, ({ key }) => ({ key }))).csr;
}

export async function installIntermediate(context: InstallContext, options: Installation) {
  const { generation, bundle } = await prepareIntermediate(context, keyChoiceOf(context.config), options);
  const warnings = [...bundle.warnings];
  if (options.emergency && (await keepsKey(context, generation))) warnings.push(SAME_KEY);
  const replaced = options.emergency && (await readRecord(context));
  const sharing = replaced && (await vetSharedEmergency(context, replaced, { makesRoot: false }));
  if (sharing) warnings.push(sharing);
  const material = { certificate: auditedCertificate(bundle.certificate), roots: bundle.roots.map(auditedCertificate) };
  const outcome = await audited(
    context,
    { command: 'intermediate install', ...material },
    () => install(context, generation, options),
    (took) => ({ took }),
  );
  if (generation.held) await settleKey(context, generation.held.key);
  return { outcome, certificate: summarise(bundle.certificate), root: summarise(rootOf(bundle.path)), warnings };
}

async function install(
  context: InstallContext,
  generation: Generation,
  options: Installation,
): Promise<InstallOutcome> {
  if (options.emergency) return replaceRoots(context, generation, options);
  await refuseOldRecord(context);
  const outcome = await installAtOnce(context, generation);
  if (outcome) return outcome;
  if (!options.rotate) {
    throw new NeedsOperator(
      `the intermediate is under root "${anchorsOf(generation)[0]?.name}", which is not the one in use; add --rotate to move to it with nobody cut off, or --emergency to drop the old root at once`,
    );
  }
  if ((await context.rotation.start(generation)).took) return 'rotating';
  throw new NeedsOperator('another rotation is under way; let it finish, or run `castellan rotate abort`');
}

async function replaceRoots(context: InstallContext, next: Generation, { yes }: Installation): Promise<'replaced'> {
  const { current, epoch } = await requireRecord(context);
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
  await context.rotation.emergency(epoch, { keepNew: false, next });
  return 'replaced';
}

async function keepsKey(context: CaContext, next: Generation): Promise<boolean> {
  const record = await readRecord(context);
  return record !== undefined && generationsOf(record).some(({ held }) => isDeepStrictEqual(held?.key, next.held?.key));
}

function keyChoiceOf({ authority }: AdminSettings): KeyChoice {
  for (const settings of [authority.next, authority]) {
    if (settings?.mode === 'intermediate' && !settings.directory && !settings.upstream) return settings;
  }
  throw new UsageError('set authority, or authority.next, to { mode: intermediate } with no directory or upstream');
}
