import { z } from 'zod';
import type { Certificate } from '../../pki/certificate.js';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';
import { chainOf } from '../chain.js';
import type { CaContext } from '../context.js';
import { type AuthorityRecord, anchorsOf, generationsOf } from '../record.js';

/** What an import saw, by the root's `caId`. The permissions to see it are usually given up afterwards. */
export const SHARING_SIGNS_KIND = 'sharing-signs';

const signsIn = (store: Store) => recordsOf(store, SHARING_SIGNS_KIND, z.strictObject({ signs: z.array(z.string()) }));

/** Istio's `make CLUSTER-cacerts` puts the cluster's name in the locality. */
const PER_CLUSTER = /(?:^|, )CN=Intermediate CA, L=([^,]+)$/;

export async function keepSigns(store: Store, root: Certificate, signs: readonly string[]): Promise<void> {
  if (signs.length === 0) return;
  await signsIn(store).update(root.caId, (kept) => ({ signs: [...new Set([...(kept?.signs ?? []), ...signs])] }));
}

/** The signs that another CA signs under one of the record's roots: from the import, the chain and the cluster. */
export async function signsOfSharing(context: CaContext, record: AuthorityRecord): Promise<string[]> {
  const generations = generationsOf(record);
  const roots = generations.flatMap(anchorsOf);
  const kept = await Promise.all(roots.map(({ caId }) => signsIn(context.store).get(caId)));
  // Material that cannot be read is reported by whoever needs it.
  const chains = await Promise.all(generations.map((generation) => chainOf(context, generation).catch(() => [])));
  const clusters = chains.flat().flatMap(({ name }) => PER_CLUSTER.exec(name)?.[1] ?? []);
  const madeHere = generations.every(({ madeAt }) => madeAt !== undefined);
  const signs = [
    ...kept.flatMap((stored) => stored?.value.signs ?? []),
    ...clusters.map((cluster) => `the root signed an intermediate for the one cluster ${cluster}`),
    ...((await context.signsInCluster?.(roots, madeHere)) ?? []),
  ];
  return [...new Set(signs)];
}
