import type { KeyStore } from '../../keystores/keystore.js';
import type { CaContext } from '../ca/context.js';
import type { RecordMemory } from '../ca/continuity/following.js';
import { reportLoss } from '../ca/continuity/incidents.js';
import { leapDetector } from '../ca/continuity/leaps.js';
import { delegatedIssuer } from '../ca/issuers/delegated-issuer.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import { provenIssuer } from '../ca/issuers/proven-issuer.js';
import { type KeyStoreChoice, keyring } from '../ca/keys/keyring.js';
import { type KeystoreSettings, openKeyStore } from '../ca/keys/registry.js';
import { type Rotation, rotationOf } from '../ca/rotation/rotate.js';
import { openSource, type SourceSettings } from '../ca/sources/registry.js';
import type { Source } from '../ca/sources/source.js';
import type { Config } from '../config/schema.js';
import { anyController } from '../istio/controllers/settings.js';
import { type KubernetesContext, kubernetesContext } from '../kubernetes/context.js';
import type { KeyCertBundle } from '../pki/bundle.js';
import type { Certificate } from '../pki/certificate.js';
import type { IssuerStore } from '../revocation/crl/issuer-store.js';
import { building } from '../runtime/cleanup.js';
import { createLog, type Log } from '../runtime/log.js';
import { lazy } from '../runtime/once.js';
import { trackProblems } from '../runtime/problems.js';
import { repeat, type Scheduler } from '../runtime/repeat.js';
import { type Clock, MINUTE } from '../runtime/time.js';
import { openStorage } from '../store/registry.js';
import type { Verifier } from '../verifiers/verifier.js';
import { type AuditTrail, auditTrail } from './audit.js';
import { crlIssuingOf } from './crl-issuing.js';

/** What a program that embeds the CA may bring of its own. */
export interface Extensions {
  /** Asked before the configured ones. */
  readonly verifiers?: readonly Verifier[];
  /** Takes the place of `keystore`. */
  readonly keystore?: KeyStore;
  readonly clock?: Clock;
  /** Counts the time that really passes. If `clock` gains on it, that is a leap, and rotation steps wait. */
  readonly steadyClock?: Clock;
  /** Runs the background work. By default, timers do. */
  readonly scheduler?: Scheduler;
  readonly log?: Log;
}

/** What the server and the admin commands share: the configuration, wired to implementations. */
export interface Core extends CaContext, KubernetesContext, AuditTrail {
  readonly config: Config;
  /** Present if CRLs were configured at the start. */
  readonly issuerStore?: IssuerStore;
  readonly rotation: Rotation;
  close(): Promise<void>;
}

/** Only a core that is `serving` keeps delegated issuers in the store, and its SQLite ledger in a thread. */
export function openCore(config: Config, extensions: Extensions = {}, serving = false): Promise<Core> {
  return building(async (cleanup) => {
    const { trustDomain, dataDir, authority, certificates, rotation } = config;
    const {
      clock = Date.now,
      steadyClock = () => performance.now(),
      scheduler = repeat,
      log = createLog(config.log.level),
      keystore: ownKeystore,
    } = extensions;
    const server = { serverId: config.server.id, serverHosts: config.server.certificate ? [] : config.server.names };
    const context = { trustDomain, clock, repeat: scheduler, log, problems: trackProblems(log), ...server };
    const surroundings = { ...context, ...kubernetesContext(config.kubernetes, clock, cleanup), dataDir };

    const { store, ledger } = await openStorage(config.store, {
      ...surroundings,
      serving,
      onLoss: (part, what) => reportLoss(context.problems, part, what),
    });
    cleanup.add(() => Promise.all([store.close(), ledger?.close()]));
    const { audit, auditLog } = auditTrail(config.audit.file, store, context, cleanup);

    const choice = (settings: KeystoreSettings): KeyStoreChoice => ({
      type: settings.type,
      open: () => openKeyStore(settings, { ...surroundings, store }),
    });
    const preferred = ownKeystore ? { type: ownKeystore.type, open: async () => ownKeystore } : choice(config.keystore);
    const keys = keyring(preferred, [choice(config.previousKeystore)]);
    cleanup.add(keys.close);

    // Renewed at half life, a delegated issuer always has two leaf lifetimes left: one of them to ride out an outage.
    const issuerTtl = authority.issuerTtl ?? Math.max(4 * certificates.maxTtl, MINUTE);
    const crlIssuing = crlIssuingOf(config, { ...context, store }, serving);
    async function issuerFor(bundle: KeyCertBundle): Promise<Issuer> {
      const signing =
        authority.signing ?? (bundle.signer.privateKey || crlIssuing.issuerStore ? 'direct' : 'delegated');
      return signing === 'direct'
        ? provenIssuer(bundle, { ...context, ...crlIssuing })
        : delegatedIssuer(bundle, issuerTtl, { ...context, ...crlIssuing, audit });
    }
    async function sourceFor(settings: SourceSettings): Promise<Source> {
      const source = await openSource(settings, {
        ...surroundings,
        ...crlIssuing,
        keys,
        audit,
        issuerTtl,
        issuerFor,
        maxTtl: certificates.maxTtl,
      });
      cleanup.add(() => source.close?.());
      return source;
    }

    const inCluster = anyController(config.controllers) || config.verifiers.some(({ type }) => type === 'kubernetes');
    const otherCas = lazy(async () =>
      (await import('../istio/other-cas.js')).recentSignsOfOtherCas(config, surroundings),
    );

    async function findMesh(onlyOurs: boolean): Promise<string | undefined> {
      const { meshWitness } = await import('../istio/controllers/roots.js');
      return meshWitness(await surroundings.kubernetes(), config.controllers, onlyOurs);
    }

    async function findMissingRoots(roots: readonly Certificate[]): Promise<string[]> {
      const { missingRoots } = await import('../istio/missing-roots.js');
      return missingRoots(config, surroundings, roots);
    }

    const memory: RecordMemory = {};
    const caContext: CaContext = {
      ...context,
      store,
      ledger,
      keys,
      audit,
      memory,
      mayCreate: authority.create,
      meshWitness: anyController(config.controllers) ? findMesh : undefined,
      missingRoots: config.controllers.rootConfigMap.remoteClusters ? findMissingRoots : undefined,
      steadyClock,
      leap: leapDetector({ clock, steadyClock }, { ...rotation, ...certificates }, () => memory.held),
      source: await sourceFor(authority),
      next: authority.next && (await sourceFor(authority.next)),
      sharedRoot: rotation.sharedRoot,
      signsInCluster: inCluster ? async (roots, madeHere) => (await otherCas())(roots, madeHere) : undefined,
      maxTtl: certificates.maxTtl,
      timing: () => ({ now: clock(), minWait: rotation.minWait, clockSkew: rotation.clockSkew }),
      issuerFor,
    };
    return {
      ...surroundings,
      ...caContext,
      config,
      auditLog,
      issuerStore: crlIssuing.issuerStore,
      rotation: rotationOf(caContext, rotation),
      close: cleanup.run,
    };
  });
}
