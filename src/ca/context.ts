import type { AuditSink } from '../audit/sink.js';
import { createBundle, type KeyCertBundle } from '../pki/bundle.js';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import { PkiError } from '../pki/error.js';
import type { Signer } from '../pki/signer.js';
import type { Context } from '../runtime/context.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import type { Clock } from '../runtime/time.js';
import type { Ledger } from '../store/ledger.js';
import type { Store } from '../store/store.js';
import type { RecordMemory } from './continuity/following.js';
import type { Leap } from './continuity/leaps.js';
import type { Issuer } from './issuers/issuer.js';
import type { Keyring } from './keys/keyring.js';
import { AUTHORITY_NAME, type AuthorityRecord, authorityRecords, type Generation, rootsOf } from './record.js';
import type { SharedRoot } from './rotation/settings.js';
import type { Source } from './sources/source.js';
import type { Timing } from './transitions.js';
import type { TrialContext } from './trial.js';

/** All that the authority is made from. The server and the admin commands work on the same one. */
export interface CaContext extends Context, TrialContext {
  readonly store: Store;
  /** Absent where the store keeps none. */
  readonly ledger?: Ledger;
  readonly keys: Keyring;
  readonly audit: AuditSink;
  readonly memory: RecordMemory;
  /** From `authority.create`. */
  readonly mayCreate: boolean;
  /** Names a root ConfigMap of the mesh that the controllers would publish to, if one has a root. */
  meshWitness?(onlyOurs: boolean): Promise<string | undefined>;
  /** Says where in a mesh of several clusters `roots` have not arrived. */
  missingRoots?(roots: readonly Certificate[]): Promise<string[]>;
  readonly steadyClock: Clock;
  leap(): Leap | undefined;
  /** From `authority`. */
  readonly source: Source;
  /** From `authority.next`: what the next rotation moves to. */
  readonly next?: Source;
  /** From `rotation.sharedRoot`. Absent where nobody has said whether the root is shared. */
  readonly sharedRoot?: SharedRoot | false;
  /** What the cluster shows of other CAs under these roots. Absent outside Kubernetes. */
  signsInCluster?(roots: readonly Certificate[], madeHere: boolean): Promise<string[]>;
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
