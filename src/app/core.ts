import type { KeyStore } from '../../keystores/keystore.js';
import type { CaContext } from '../ca/context.js';
import { delegatedIssuer } from '../ca/issuers/delegated-issuer.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import { provenIssuer } from '../ca/issuers/proven-issuer.js';
import { type KeyStoreChoice, keyring } from '../ca/keys/keyring.js';
import { type KeystoreSettings, openKeyStore } from '../ca/keys/registry.js';
import { type Rotation, rotationOf } from '../ca/rotation/rotate.js';
import { openSource, type SourceSettings } from '../ca/sources/registry.js';
import type { Source } from '../ca/sources/source.js';
import type { Config } from '../config/schema.js';
import { type KubernetesContext, kubernetesContext } from '../kubernetes/context.js';
import type { KeyCertBundle } from '../pki/bundle.js';
import { building } from '../runtime/cleanup.js';
import { createLog, type Log } from '../runtime/log.js';
import { trackProblems } from '../runtime/problems.js';
import { repeat, type Scheduler } from '../runtime/repeat.js';
import { type Clock, MINUTE } from '../runtime/time.js';
import type { Ledger } from '../store/ledger.js';
import { openStorage } from '../store/registry.js';
import type { Verifier } from '../verifiers/verifier.js';
import { type AuditTrail, auditTrail } from './audit.js';

/** What a program that embeds the CA may bring of its own. */
export interface Extensions {
  /** Asked before the configured ones. */
  readonly verifiers?: readonly Verifier[];
  /** Takes the place of `keystore`. */
  readonly keystore?: KeyStore;
  readonly clock?: Clock;
  /** Runs the background work. By default, timers do. */
  readonly scheduler?: Scheduler;
  readonly log?: Log;
}

/** What the server and the admin commands share: the configuration, wired to implementations. */
export interface Core extends CaContext, KubernetesContext, AuditTrail {
  readonly config: Config;
  readonly ledger?: Ledger;
  readonly rotation: Rotation;
  close(): Promise<void>;
}

export function openCore(config: Config, extensions: Extensions = {}): Promise<Core> {
  return building(async (cleanup) => {
    const { trustDomain, dataDir, authority, certificates, rotation } = config;
    const {
      clock = Date.now,
      scheduler = repeat,
      log = createLog(config.log.level),
      keystore: ownKeystore,
    } = extensions;
    const server = { serverId: config.server.id, serverHosts: config.server.certificate ? [] : config.server.names };
    const context = { trustDomain, clock, repeat: scheduler, log, problems: trackProblems(log), ...server };
    const surroundings = { ...context, ...kubernetesContext(config.kubernetes, clock, cleanup), dataDir };

    const { store, ledger } = await openStorage(config.store, surroundings);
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
    async function issuerFor(bundle: KeyCertBundle): Promise<Issuer> {
      const signing = authority.signing ?? (bundle.signer.privateKey ? 'direct' : 'delegated');
      return signing === 'direct'
        ? provenIssuer(bundle, context)
        : delegatedIssuer(bundle, issuerTtl, { ...context, audit });
    }
    async function sourceFor(settings: SourceSettings): Promise<Source> {
      const source = await openSource(settings, {
        ...surroundings,
        keys,
        audit,
        issuerTtl,
        issuerFor,
        maxTtl: certificates.maxTtl,
      });
      cleanup.add(() => source.close?.());
      return source;
    }

    const caContext: CaContext = {
      ...context,
      store,
      keys,
      audit,
      source: await sourceFor(authority),
      next: authority.next && (await sourceFor(authority.next)),
      maxTtl: certificates.maxTtl,
      timing: () => ({ now: clock(), minWait: rotation.minWait, clockSkew: rotation.clockSkew }),
      issuerFor,
    };
    return {
      ...surroundings,
      ...caContext,
      config,
      auditLog,
      ledger,
      rotation: rotationOf(caContext, rotation),
      close: cleanup.run,
    };
  });
}
