import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { type CaContext, readRecord } from '../ca/context.js';
import { createRecord, refuseSecondCa } from '../ca/continuity/creation.js';
import { updateRecord } from '../ca/continuity/following.js';
import { keyName } from '../ca/keys/key-names.js';
import { type AuthorityRecord, anchorsOf, type Generation, generationsOf, newGeneration } from '../ca/record.js';
import { keepSigns } from '../ca/rotation/sharing-signs.js';
import { type CaFiles, readCaFiles } from '../ca/sources/ca-files.js';
import type { KeyCertBundle } from '../pki/bundle.js';
import { isSelfSigned, writeCertificates } from '../pki/certificate.js';
import { rootOf } from '../pki/path.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import { CRL_FILE, type FoundCa, istiodDomainOf } from './ca-secret.js';
import { rootsIn } from './root-config-map.js';

export interface Imported {
  /** False if the store already had this root. */
  readonly imported: boolean;
  readonly record: AuthorityRecord;
}

export function readIstioCa({ origin, files }: FoundCa, { trustDomain, clock }: CaContext): KeyCertBundle {
  return readCaFiles(withOwnRoot(files), { origin, trustDomain, now: clock() });
}

/** What may surprise someone who takes this CA over. */
export function takeoverWarnings({ files }: FoundCa, bundle: KeyCertBundle, { trustDomain }: CaContext): string[] {
  const domain = istiodDomainOf(bundle.certificate) ?? trustDomain;
  const found = [
    domain !== trustDomain && `the CA is named for trust domain ${domain}, not ${trustDomain}; check trustDomain`,
    files[CRL_FILE]?.trim() && `${CRL_FILE} is not imported; to go on publishing it, name it in crl.file`,
  ];
  return [...bundle.warnings, ...found.flatMap((warning) => warning || [])];
}

/** When istiod renews its own root it leaves root-cert.pem as it was, perhaps expired, and goes by ca-cert.pem. */
function withOwnRoot(files: CaFiles): CaFiles {
  const [certificate, another] = rootsIn(files['ca-cert.pem'] ?? '');
  if (!certificate || another || !isSelfSigned(certificate)) return files;
  const text = files['root-cert.pem']?.trim();
  if (!text) return { ...files, 'root-cert.pem': certificate.pem };
  const listed = rootsIn(text);
  if (listed.length === 0) return files;
  const renewed = listed.map((root) => (root.caId === certificate.caId ? certificate : root));
  return { ...files, 'root-cert.pem': writeCertificates(renewed) };
}

/**
 * Makes `bundle` the CA of an empty store. `leafTtl` is the longest that istiod's leaves live: no rotation moves on
 * while one may be valid. If the store has this root already, only that wait is counted again, from now.
 * `signs` are those that another CA shares the root.
 */
export async function importCa(
  context: CaContext,
  bundle: KeyCertBundle,
  leafTtl: number,
  signs: readonly string[] = [],
): Promise<Imported> {
  const horizon = context.clock() + leafTtl;
  const root = rootOf(bundle.path);
  let made: Generation | undefined;
  if (!(await readRecord(context)) && (await refuseSecondCa(context, 'installed'))) {
    made = await hold(context, bundle);
    // First, so that no crash leaves a CA that would rotate without them.
    await keepSigns(context.store, root, signs);
    const record = await createRecord(context, made, horizon);
    if (record) return { imported: true, record };
  }

  const record = await updateRecord(context, async (current) => {
    const generations = generationsOf(current);
    const key = made?.held?.key;
    // Another process set the CA up first, and not with this key.
    if (key && !generations.some(({ held }) => isDeepStrictEqual(held?.key, key))) await context.keys.destroy(key);
    if (generations.some(({ anchors }) => anchors.includes(root.caId))) return covering(current, horizon, context);
    throw new NeedsOperator(
      `the store already holds a CA under root ${anchorsOf(current.current).map(({ name }) => `"${name}"`)}, and nothing is imported over it; to take over root "${root.name}", use an empty store`,
    );
  });
  await keepSigns(context.store, root, signs);
  return { imported: false, record };
}

/** istiod's leaves carry none of the roots that we have added since, so a phase under way waits for them too. */
function covering(record: AuthorityRecord, horizon: number, { timing }: CaContext): AuthorityRecord {
  const waitUntil = Math.max(record.waitUntil, record.phase === 'stable' ? 0 : horizon + timing().clockSkew);
  return { ...record, horizon: Math.max(record.horizon, horizon), waitUntil };
}

async function hold({ source, keys, store, issuerFor }: CaContext, bundle: KeyCertBundle): Promise<Generation> {
  const { certificate, signer, path, roots } = bundle;
  if (source.snapshot) {
    throw new UsageError(
      `authority takes its CA from ${source.origin}, so there is nothing to import into; set only authority.mode`,
    );
  }
  if (source.mode === 'self-signed' && !isSelfSigned(certificate)) {
    throw new UsageError(`"${certificate.name}" is an intermediate CA; set authority.mode to intermediate`);
  }
  const keystore = await keys.preferred();
  if (!keystore.import || !signer.privateKey) {
    throw new UsageError(
      `a key cannot be brought into the ${keystore.type} key store; import with a file or kubernetes key store, then make that previousKeystore and rotate`,
    );
  }
  // Throws now what would stop the server later, such as a path length that forbids `signing: delegated`.
  await issuerFor(bundle);
  const name = await keyName(
    store,
    `istio-${createHash('sha256').update(certificate.spki).digest('hex').slice(0, 12)}`,
  );
  const key = { store: keystore.type, reference: await keystore.import(name, signer.privateKey) };
  return newGeneration(source.mode, roots, [rootOf(path)], { key, chain: writeCertificates(path) });
}
