import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import { type JwtKey, jwkOf, jwtKeysIn } from '../pki/jwt-key.js';
import { trustDomainOf } from '../pki/spiffe-id.js';
import type { Context } from '../runtime/context.js';
import { UsageError } from '../runtime/errors.js';
import { HOUR, MINUTE, SECOND } from '../runtime/time.js';
import { recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';
import { fetchBundle, rootsInFile } from './fetch.js';
import type { PeerSettings } from './settings.js';

const DEFAULT_INTERVAL = 5 * MINUTE;
/** An endpoint's replicas may lag for a while. One that stays behind for longer has been rebuilt or restored. */
export const ROLLBACK_PATIENCE = 10 * MINUTE;

const storedBundle = z.strictObject({
  roots: z.array(z.string()),
  sequence: z.number().optional(),
  refreshHint: z.number().optional(),
  /** The fingerprints of the operator's roots that this sequence of bundles began from. */
  bootstrap: z.array(z.string()),
});

/** A record of its own, since an earlier release would refuse another field in the one above. */
const storedJwtKeys = z.strictObject({ keys: z.array(z.looseObject({})) });

/** Another trust domain, and the last good bundle that we had from it. */
export interface Peer {
  readonly trustDomain: string;
  /** Undefined until a bundle has been fetched. */
  roots(): readonly Certificate[] | undefined;
  jwtKeys(): readonly JwtKey[];
  /** When this process last fetched it. */
  fetchedAt(): number;
  /** How often to fetch it. */
  interval(): number;
  /** Takes up what the store has, from before a restart or from another replica. */
  load(): Promise<void>;
  /** Throws if the fetch fails, and keeps what it had. */
  fetch(): Promise<void>;
  save(): Promise<void>;
}

export interface PeerContext extends Context {
  readonly store: Store;
  /** The roots of our own trust domain, or of a peer. */
  rootsOf(trustDomain: string): readonly Certificate[] | undefined;
}

export function openPeers(
  all: readonly PeerSettings[],
  context: Omit<PeerContext, 'rootsOf'>,
  own: () => readonly Certificate[],
): Peer[] {
  const names = all.map(({ trustDomain }) => trustDomain);
  if (names.includes(context.trustDomain))
    throw new UsageError(`federation.peers names our own trust domain, ${context.trustDomain}; remove that entry`);
  for (const settings of all) {
    if (rootsInFile(settings) || settings.profile === 'https_web') continue;
    const host = trustDomainOf(settings.endpointId);
    if (host === settings.trustDomain || ![context.trustDomain, ...names].includes(host))
      throw new UsageError(`the peer ${settings.trustDomain} needs a bundleFile with the roots of ${host}`);
  }
  const rootsOf: PeerContext['rootsOf'] = (name) =>
    name === context.trustDomain ? own() : peers.find(({ trustDomain }) => trustDomain === name)?.roots();
  const peers: Peer[] = all.map((settings) => peerOf(settings, { ...context, rootsOf }));
  return peers;
}

/** So that a record which has not changed is not written. */
const unlessSame = <T>(current: T | undefined, next: T): T =>
  current && JSON.stringify(current) === JSON.stringify(next) ? current : next;

function peerOf(settings: PeerSettings, { store, clock, log, rootsOf }: PeerContext): Peer {
  const { trustDomain } = settings;
  const records = recordsOf(store, 'federated-bundle', storedBundle);
  const jwtRecords = recordsOf(store, 'federated-jwt-keys', storedJwtKeys);
  let jwtKeys: readonly JwtKey[] = [];
  let jwtVersion: string | undefined;
  let held: { stored: z.output<typeof storedBundle>; roots: readonly Certificate[] } | undefined;
  let version: string | undefined;
  let fetchedAt = 0;
  let behindSince: number | undefined;

  /** As SPIFFE Federation asks, the operator's file serves once, and each bundle then authenticates the next. */
  function endpointRoots(inFile: readonly Certificate[] | undefined, continues: boolean): typeof inFile {
    if (settings.profile === 'https_web') return inFile;
    const host = trustDomainOf(settings.endpointId);
    if (host === trustDomain) return continues ? held?.roots : inFile;
    return rootsOf(host) ?? inFile;
  }

  function refuseRollback(sequence = Infinity): void {
    const ours = held?.stored.sequence ?? 0;
    if (sequence >= ours) return;
    behindSince ??= clock();
    if (clock() - behindSince < ROLLBACK_PATIENCE)
      throw new Error(`${settings.url} sent bundle ${sequence}, which is older than bundle ${ours} that we hold`);
  }

  return {
    trustDomain,
    roots: () => held?.roots,
    jwtKeys: () => jwtKeys,
    fetchedAt: () => fetchedAt,
    interval: () => Math.min(HOUR, Math.max(SECOND, held?.stored.refreshHint ?? DEFAULT_INTERVAL)),
    async load() {
      const jwtRecord = await jwtRecords.get(trustDomain);
      if (jwtRecord && jwtRecord.version !== jwtVersion)
        [jwtKeys, jwtVersion] = [jwtKeysIn(jwtRecord.value.keys), jwtRecord.version];
      const record = await records.get(trustDomain);
      if (!record || record.version === version) return;
      held = { stored: record.value, roots: record.value.roots.flatMap(readCertificates) };
      version = record.version;
    },
    async fetch() {
      const inFile = rootsInFile(settings);
      const bootstrap = (inFile ?? []).map(({ fingerprint }) => fingerprint).sort();
      // A changed file is the operator starting over, as after the peer's emergency rotation.
      const continues = isDeepStrictEqual(held?.stored.bootstrap, bootstrap);
      const { roots, jwtKeys: fetchedKeys, ...terms } = await fetchBundle(settings, endpointRoots(inFile, continues));
      if (continues) refuseRollback(terms.sequence);
      const pems = roots.map(({ pem }) => pem);
      if (!isDeepStrictEqual(pems, held?.stored.roots))
        log.info({ trustDomain, roots: roots.map(({ name }) => name) }, "took in a peer's roots");
      held = { stored: { roots: pems, ...terms, bootstrap }, roots };
      jwtKeys = fetchedKeys;
      behindSince = undefined;
      fetchedAt = clock();
    },
    async save() {
      if (!held) return;
      const { stored } = held;
      const record = await records.update(trustDomain, (current) => unlessSame(current, stored));
      version = record.version;
      if (jwtKeys.length === 0 && jwtVersion === undefined) return;
      const keys = jwtKeys.map(jwkOf);
      jwtVersion = (await jwtRecords.update(trustDomain, (current) => unlessSame(current, { keys }))).version;
    },
  };
}
