import type { AuditSink } from '../audit/sink.js';
import { createBundle, type KeyCertBundle } from '../pki/bundle.js';
import { readCertificates } from '../pki/certificate.js';
import { PkiError } from '../pki/error.js';
import type { Signer } from '../pki/signer.js';
import type { Context } from '../runtime/context.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import type { Store } from '../store/store.js';
import { TRANSFER_KIND, TRANSFER_NAME } from '../store/transfer-mark.js';
import type { Issuer } from './issuers/issuer.js';
import { KEY_NAMES_KIND, type Keyring, keyName } from './keys/keyring.js';
import {
  AUTHORITY_KIND,
  AUTHORITY_NAME,
  type AuthorityRecord,
  authorityRecords,
  type Generation,
  rootsOf,
} from './record.js';
import type { Source } from './sources/source.js';
import { first, type Timing } from './transitions.js';
import type { TrialContext } from './trial.js';

/** All that the authority is made from. The server and the admin commands work on the same one. */
export interface CaContext extends Context, TrialContext {
  readonly store: Store;
  readonly keys: Keyring;
  readonly audit: AuditSink;
  /** From `authority`. */
  readonly source: Source;
  /** From `authority.next`: what the next rotation moves to. */
  readonly next?: Source;
  readonly maxTtl: number;
  timing(): Timing;
  /** Throws unless the issuer passes the trial. */
  issuerFor(bundle: KeyCertBundle): Promise<Issuer>;
}

export function sourcesOf({ source, next }: CaContext): Source[] {
  return next ? [source, next] : [source];
}

export async function readRecord({ store, trustDomain }: CaContext): Promise<AuthorityRecord | undefined> {
  const record = (await authorityRecords(store).get(AUTHORITY_NAME))?.value;
  if (record && record.trustDomain !== trustDomain) {
    throw new UsageError(
      `the store holds the CA of trust domain ${record.trustDomain}, not ${trustDomain}; correct trustDomain, or use another store`,
    );
  }
  return record;
}

/** Like {@link ensureRecord}, for commands that only look: they create no root. */
export async function requireRecord(context: CaContext): Promise<AuthorityRecord> {
  if (!context.source.create) return ensureRecord(context);
  const record = await readRecord(context);
  if (!record) throw new Error('there is no CA in this store yet; `castellan serve` creates one');
  return record;
}

/** The record, made first if the store is empty. Of several processes that race here, all end with the winner's. */
export async function ensureRecord(context: CaContext): Promise<AuthorityRecord> {
  const existing = await readRecord(context);
  if (existing) return existing;
  const { store, trustDomain, clock, log } = context;
  if (await store.get(TRANSFER_KIND, TRANSFER_NAME)) {
    throw new NeedsOperator('a restore or a migration into this store has not finished; run the same command again');
  }
  const made = await firstGeneration(context);
  const record = made && first(trustDomain, made.generation, made.horizon, clock());
  if (record && (await authorityRecords(store).put(AUTHORITY_NAME, record))) {
    log.info({ roots: rootsOf(record.current).map(({ name }) => name) }, 'set up a new CA');
    return record;
  }
  return ensureRecord(context);
}

/** Gives undefined if another process has just set the CA up. */
async function firstGeneration(context: CaContext): Promise<{ generation: Generation; horizon: number } | undefined> {
  const { store, source, clock, maxTtl } = context;
  // Supplied roots may have been in use before us, by istiod for one, and those leaves must be waited for too.
  if (source.snapshot) return { generation: (await source.snapshot()).generation, horizon: clock() + maxTtl };
  if (!source.create) {
    throw new UsageError(
      'no intermediate is installed; set authority.directory, or run `castellan intermediate csr` or `castellan import istio`',
    );
  }
  const kinds = (await store.kinds()).filter((kind) => kind !== KEY_NAMES_KIND);
  if (kinds.includes(AUTHORITY_KIND)) return undefined;
  if (kinds.length > 0) {
    throw new NeedsOperator(
      `the store has lost its CA record but holds others (${kinds.join(', ')}); restore it, or start with an empty store`,
    );
  }
  return { generation: await source.create(await keyName(store, 1), { existing: true }), horizon: 0 };
}

/** Changes the record by compare-and-swap. `change` may run several times, and returns its argument to write nothing. */
export async function updateRecord(
  { store }: CaContext,
  change: (record: AuthorityRecord) => AuthorityRecord | Promise<AuthorityRecord>,
): Promise<AuthorityRecord> {
  const { value } = await authorityRecords(store).update(AUTHORITY_NAME, (record) => {
    if (!record) throw new NeedsOperator('the CA record has gone from the store; restore it from a backup');
    return change(record);
  });
  return value;
}

/** Opens a stored key, and throws unless it is the one in its certificate. It does not judge the certificate. */
export async function openHeldKey(
  { keys }: CaContext,
  { key, chain }: NonNullable<Generation['held']>,
): Promise<Signer> {
  const [certificate] = readCertificates(chain);
  const signer = await keys.open(key);
  if (signer.publicKey.equals(certificate.publicKey)) return signer;
  throw new NeedsOperator(
    `key ${key.reference} is not the one in certificate "${certificate.name}"; restore the right key or, if that is in previousKeystore, give the one in keystore another name`,
  );
}

/** Opens the key of a generation that we hold. */
export async function openHeld(context: CaContext, generation: Generation): Promise<KeyCertBundle> {
  const { trustDomain, clock } = context;
  if (!generation.held) throw new Error('the key of this CA is not in our key store');
  const [certificate, ...chain] = readCertificates(generation.held.chain);
  const signer = await openHeldKey(context, generation.held);
  try {
    return createBundle({ signer, certificate, chain, roots: rootsOf(generation), trustDomain, now: clock() });
  } catch (error) {
    if (!(error instanceof PkiError)) throw error;
    throw new NeedsOperator(
      `the stored CA cannot sign: ${error.message}; check the clock and its key, or replace the CA with \`castellan rotate emergency\``,
    );
  }
}
