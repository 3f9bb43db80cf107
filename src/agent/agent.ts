import { readFileSync } from 'node:fs';
import type { Svid } from '../client/svid.js';
import { SecretDiscoveryServiceService } from '../generated/envoy/service/secret/v3/sds.js';
import { SpiffeWorkloadAPIService } from '../generated/spiffe/workload.js';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import type { Crl } from '../pki/crl.js';
import { formatAddress } from '../runtime/address.js';
import { building, type Cleanup } from '../runtime/cleanup.js';
import { explain, UsageError } from '../runtime/errors.js';
import type { Log } from '../runtime/log.js';
import { trackProblems } from '../runtime/problems.js';
import { repeat, type Scheduler } from '../runtime/repeat.js';
import type { Clock } from '../runtime/time.js';
import { type Routes, startHttp } from '../server/http.js';
import type { AgentContext } from './context.js';
import { configureEnvoy } from './envoy/start.js';
import { watchExpiry, withholdExpired } from './expiry.js';
import { followCrls, withCrls } from './identity/crls.js';
import { openIdentityDirectory } from './identity/directory.js';
import { type Enrolment, enrolmentOf } from './identity/enrolment.js';
import { type FederatedRoots, followFederation } from './identity/federated.js';
import { type Feed, newFeed } from './identity/feed.js';
import { installerOf } from './identity/install.js';
import { asSvid, followMount } from './identity/mounted.js';
import { reloadOnChange } from './identity/reload.js';
import { keepEnrolled, type RenewalLoop } from './identity/renewal.js';
import { followJwtBundles } from './jwt/bundles.js';
import { jwtSource } from './jwt/tokens.js';
import { startOutput } from './outputs.js';
import { agentPages } from './pages.js';
import { resolvePermissions } from './permissions.js';
import { type AgentSettings, conflictIn, withDefaults } from './settings.js';
import { serveOnSocket } from './socket.js';
import { type IdentityStatus, statusOf } from './status.js';
import { createWorkloadApi } from './workload-api/server.js';
import { fileSecrets } from './xds/file-secrets.js';
import { createSds } from './xds/sds.js';
import { gatewaySecrets, type Material, workloadSecrets } from './xds/secrets.js';

export interface RunningAgent {
  readonly identity: Pick<Feed<Svid>, 'get' | 'watch'>;
  readonly httpAddress?: string;
  readonly pages: Routes;
  status(): IdentityStatus;
  /** Resolves, with the cause, if the first enrolment is refused for good. */
  readonly refused: Promise<unknown>;
  /** Reads the token and CA files now, and tries a failed renewal again without waiting. */
  reread(): void;
  stop(): Promise<void>;
}

interface CaWiring {
  readonly identity: Feed<Svid>;
  readonly federated: Feed<FederatedRoots>;
  readonly crls: Feed<readonly Crl[]>;
  readonly context: AgentContext;
  readonly cleanup: Cleanup;
  /** For `agent status`. */
  describe(): string;
  onRefused(error: unknown): void;
}

/** Wires where the identity comes from (the CA, or mounted files) to where it goes (sockets, and a reload command). */
export function startAgent(
  given: AgentSettings,
  log: Log,
  clock: Clock = Date.now,
  scheduler: Scheduler = repeat,
): Promise<RunningAgent> {
  return building(async (cleanup) => {
    const settings = withDefaults(given);
    const conflict = conflictIn(settings);
    if (conflict) throw new UsageError(conflict);
    const { out, mounted, gateways = {}, reload } = settings;
    const stopping = new AbortController();
    const context = { clock, repeat: scheduler, log, problems: trackProblems(log), signal: stopping.signal };
    const identity = newFeed<Svid>();
    const federated = newFeed<FederatedRoots>();
    const crls = newFeed<readonly Crl[]>();
    const material = withCrls(identity, crls);
    let onRefused: CaWiring['onRefused'] = () => {};
    const refused = new Promise((resolve) => {
      onRefused = resolve;
    });
    let describe = (): string => '';
    const wiring = { describe: () => describe(), identity, federated, crls, context, cleanup, onRefused };
    const ca = out ? await followCa(settings, out, wiring) : undefined;
    if (mounted) cleanup.add(await followMount({ directory: mounted, feed: identity, accept: asSvid }, context));
    cleanup.add(watchExpiry('default', identity, context));
    const secrets = out || mounted ? workloadSecrets(material) : [];
    for (const [name, directory] of Object.entries(gateways)) {
      const feed = newFeed<Material>();
      cleanup.add(await followMount({ directory, feed, accept: (files) => files }, context));
      cleanup.add(watchExpiry(name, feed, context));
      secrets.push(...gatewaySecrets(name, feed));
    }

    const directory = out ?? mounted;
    const own = directory === undefined ? undefined : { directory, feed: material };
    const sds = createSds(
      secrets.map((secret) => withholdExpired(secret, clock)),
      log,
      federated,
      fileSecrets({ own, directories: settings.sds?.directories ?? [] }, context),
    );
    if (settings.sds) cleanup.add(await serveOnSocket(settings.sds, [SecretDiscoveryServiceService, sds.service], log));
    if (settings.envoy && settings.sds && ca)
      cleanup.add(
        await configureEnvoy(settings.envoy, { enrolment: ca.enrolment, identity, sds: settings.sds }, context),
      );
    if (settings.workloadApi) {
      const jwt = ca && {
        tokens: jwtSource(ca.enrolment, clock),
        bundles: followJwtBundles(ca.enrolment, identity, context),
      };
      if (jwt) cleanup.add(jwt.bundles.stop);
      const api = createWorkloadApi(identity, federated, crls, jwt, clock);
      cleanup.add(await serveOnSocket(settings.workloadApi, [SpiffeWorkloadAPIService, api], log));
    }
    const status = () => statusOf({ id: identity.get()?.id, secrets, progress: ca?.renewal.progress() }, context);
    describe = () => JSON.stringify(status());
    const pages = agentPages(secrets, sds, status);
    const http = settings.http && (await startHttp(settings.http.listen, pages, log));
    if (http) cleanup.add(http.close);
    for (const output of settings.outputs ?? []) cleanup.add(await startOutput(output, identity, context));
    if (reload) cleanup.add(reloadOnChange(reload, material, context));

    cleanup.add(() => stopping.abort());
    const reread = (): void => ca?.renewal.reread();
    return {
      identity,
      httpAddress: http && formatAddress(http.address),
      pages,
      status,
      refused,
      reread,
      stop: cleanup.run,
    };
  });
}

async function followCa(
  settings: AgentSettings,
  directory: string,
  wiring: CaWiring,
): Promise<{ renewal: RenewalLoop; enrolment: Enrolment }> {
  const { servers = [], caFile, files = {} } = settings;
  const { identity, federated, crls, context, cleanup, onRefused } = wiring;
  const { clock, log, problems, signal } = context;
  const caRoots = caFile === undefined ? undefined : followCaFile(caFile, context);
  const out = await openIdentityDirectory(directory, await resolvePermissions(files, 0o640), wiring.describe);
  cleanup.add(out.close);

  const canEnrol = Boolean(settings.token ?? settings.credential);
  const installer = installerOf(out, clock);
  const found = await out.read().catch((error: unknown) => {
    if (!canEnrol) throw new UsageError(`${explain(error)}; restore them, or give a token to enrol again`);
    log.warn({ cause: explain(error) }, 'enrolling again');
    return undefined;
  });
  // Before the files are written again, which removes the set before them.
  const resumed = (await problems.watch('renewal', () => installer.installFromDisk(found, log))) ?? found;
  if (!resumed && !canEnrol && !(await installer.deferred()))
    throw new UsageError(`${directory} holds no certificate yet; give a token with --token, or a --credential`);
  // Written again, so that a new owner or mode holds from now. A full disk must not stop it from being served.
  if (found && resumed === found) await problems.watch('renewal', () => out.write(found));

  const enrolment = enrolmentOf({ ...settings, servers, caRoots, signal, clock }, out);
  if (settings.workloadApi || settings.sds)
    cleanup.add(await followFederation({ enrolment, directory, identity, federated }, context));
  cleanup.add(await followCrls({ enrolment, directory, identity, crls }, context));
  const renewal = keepEnrolled({ enrolment, installer, resumed, publish: identity.set, onRefused }, context);
  cleanup.add(renewal.stop);
  return { renewal, enrolment };
}

/** The file is read at each use, so new roots can be put there. If it goes bad, the last good ones stay. */
function followCaFile(file: string, { problems }: AgentContext): () => readonly Certificate[] {
  function read(): Certificate[] {
    try {
      return readCertificates(readFileSync(file, 'utf8'));
    } catch (cause) {
      throw new UsageError(`cannot read the CA's roots from ${file}`, { cause });
    }
  }
  let roots = read();
  return () => {
    try {
      roots = read();
      problems.clear('caFile');
    } catch (error) {
      problems.report('caFile', error);
    }
    return roots;
  };
}
