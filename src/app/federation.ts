import { spiffeBundleOf } from '../ca/trust.js';
import { startEndpoint } from '../federation/endpoint.js';
import { openPeers, type Peer } from '../federation/peer.js';
import type { EndpointSettings, FederationSettings } from '../federation/settings.js';
import type { FederationServer } from '../generated/castellan/v1/federation.js';
import { type Certificate, writeCertificates } from '../pki/certificate.js';
import { formatAddress } from '../runtime/address.js';
import { backoff } from '../runtime/backoff.js';
import { schedule } from '../runtime/schedule.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { handshakeReporter } from '../server/failed-handshakes.js';
import type { JwtBundles } from '../server/jwt-service.js';
import type { ServingCertificate } from '../server/serving-certificate.js';
import { auditedSource } from '../server/serving-certificate.js';
import { fromFiles } from '../server/serving-files.js';
import type { Core } from './core.js';
import type { RunningJwt } from './jwt.js';
import type { Services } from './services.js';

interface Parts extends Services {
  certificate(): ServingCertificate;
  readonly jwt: RunningJwt;
}

/** How soon agents ask again while a peer's first bundle is awaited. */
const AWAITING = 5 * SECOND;

/** Serves our bundle to other trust domains and follows theirs. Gives the gRPC service by which agents get those. */
export async function startFederation(
  { endpoint, peers: settings }: FederationSettings,
  parts: Parts,
): Promise<{ service: FederationServer; jwtBundles(): JwtBundles }> {
  const { core, authority, metrics } = parts;
  const peers = openPeers(settings, core, () => authority.view().trust.roots);
  if (endpoint) await serveOurBundle(endpoint, parts);
  for (const peer of peers) await follow(peer, parts);
  metrics.gauge(
    'castellan_federation_fetch_timestamp_seconds',
    "When this process last fetched a peer's bundle; 0 if it has not.",
    () => peers.map((peer) => [peer.fetchedAt() / SECOND, { trust_domain: peer.trustDomain }]),
    ['trust_domain'],
  );

  const refresh = () => Math.min(5 * MINUTE, ...peers.map((peer) => (peer.roots() ? peer.interval() : AWAITING)));
  const service: FederationServer = {
    getBundles(_call, reply) {
      const trusted = peers.map((peer) => [peer.trustDomain, writeCertificates(peer.roots() ?? [])] as const);
      const bundles = Object.fromEntries(trusted.filter(([, pem]) => pem !== ''));
      reply(null, { bundles, refreshSeconds: Math.ceil(refresh() / SECOND) });
    },
  };
  const jwtKeys = () => new Map(peers.map((peer) => [peer.trustDomain, peer.jwtKeys()]));
  return { service, jwtBundles: () => ({ keys: jwtKeys(), refresh: refresh() }) };
}

/** For `castellan check`: fetches each peer's bundle, and stores nothing. */
export async function checkFederation(core: Core, ownRoots: readonly Certificate[]): Promise<string> {
  const { endpoint, peers: settings } = core.config.federation;
  if (endpoint?.certificate) await fromFiles(endpoint.certificate, core.clock)();
  const peers = openPeers(settings, core, () => ownRoots);
  for (const peer of peers) await peer.load();
  for (const peer of peers) await peer.fetch();
  return peers.map((peer) => `fetched the bundle of ${peer.trustDomain}`).join('; ') || 'configured';
}

async function serveOurBundle({ listen, certificate: files }: EndpointSettings, parts: Parts): Promise<void> {
  const { core, authority, cleanup, certificate, every, metrics, jwt } = parts;
  const source = files ? auditedSource(fromFiles(files, core.clock), core.audit) : async () => certificate();
  const bundle = () => spiffeBundleOf(authority.view().trust, core.config.rotation.minWait, jwt.published());
  const pages = {
    ...jwt.pages,
    '/': () => ({ type: 'application/json', body: `${JSON.stringify(bundle(), null, 2)}\n` }),
  };
  const onFailedHandshake = handshakeReporter('federation', metrics.countFailedHandshakes, core);
  const endpoint = await startEndpoint(listen, await source(), pages, core.log, onFailedHandshake);
  cleanup.add(endpoint.close);
  every(SECOND / 2, 'federation-endpoint', async () => endpoint.present(await source()));
  core.log.info({ url: `https://${formatAddress(endpoint.address)}/` }, 'serving the SPIFFE bundle');
}

/** A peer that is down delays neither the start nor any other peer. */
async function follow(peer: Peer, { core: { clock, repeat, problems }, cleanup }: Parts): Promise<void> {
  // Before any agent can ask, or it would be told that the peer is no longer trusted.
  await peer.load();
  let failures = 0;
  const stop = schedule({ clock, repeat }, 0, async () => {
    const inStore = (task: () => Promise<void>) => problems.watch(`federation-store ${peer.trustDomain}`, task);
    await inStore(peer.load);
    const fetched = await problems.watch(`federation ${peer.trustDomain}`, () => peer.fetch().then(() => true));
    if (fetched) await inStore(peer.save);
    failures = fetched ? 0 : failures + 1;
    if (fetched) return peer.interval() * (1 - Math.random() / 10);
    return backoff(failures, SECOND, Math.min(peer.interval(), MINUTE), 0.1);
  });
  cleanup.add(stop);
}
