import { z } from 'zod';
import { isDelegatedIssuer } from '../pki/ca-certificate.js';
import type { Certificate } from '../pki/certificate.js';
import type { Path } from '../pki/path.js';
import { singleFlight } from '../runtime/once.js';
import { recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';
import { deleteWhere } from '../store/sweep.js';

/** The CAs that our own leaves chain to, as one replica knows them. */
export interface OwnCas {
  /** Without the roots that are only passed on. */
  readonly roots: readonly Certificate[];
  /** Retired in good order. */
  readonly formerRoots: readonly Certificate[];
  /** Each signs our leaves, itself or through delegated issuers. */
  readonly signers: readonly Certificate[];
}

/** A CA that has signed for some replica, named by its `caId`. Files and upstreams leave no other trace of that. */
const signerRecords = (store: Store) =>
  recordsOf(store, 'signer', z.strictObject({ subject: z.string(), notAfter: z.number() }));

/** Whether one of our signers, present or past, issued the leaf of `path`. A CA beside or beneath one is not ours. */
export async function isFromOwnSigner(store: Store, { signers }: OwnCas, [, issuer, parent]: Path): Promise<boolean> {
  const candidates = (issuer && isDelegatedIssuer(issuer) ? [issuer, parent] : [issuer]).flatMap(
    (ca) => ca?.caId ?? [],
  );
  if (signers.some(({ caId }) => candidates.includes(caId))) return true;
  for (const caId of candidates) if (await signerRecords(store).get(caId)) return true;
  return false;
}

/** Gives a function to call often with the signers in use. It writes each one once, and retries those that failed. */
export function signerRecorder(store: Store): (signers: readonly Certificate[]) => Promise<void> {
  const seen = new Set<string>();
  const unwritten = new Set<Certificate>();
  const write = singleFlight(async () => {
    for (const signer of unwritten) {
      const { caId, name: subject, notAfter } = signer;
      await signerRecords(store).update(caId, (known) =>
        known && known.notAfter >= notAfter ? known : { subject, notAfter },
      );
      unwritten.delete(signer);
    }
  });

  return async (signers) => {
    for (const signer of signers) {
      if (!seen.has(signer.fingerprint)) unwritten.add(signer);
      seen.add(signer.fingerprint);
    }
    if (unwritten.size > 0) await write();
  };
}

/** Deletes the records of signers that expired before `time`. */
export async function pruneSigners(store: Store, time: number): Promise<void> {
  await deleteWhere(signerRecords(store), ({ notAfter }) => notAfter < time);
}
