import { Counter } from 'prom-client';
import { type PublishedKeys, refreshHintOf } from '../ca/trust.js';
import { rateLimit } from '../issuance/rate-limit.js';
import { type JwtKeys, jwtKeys } from '../jwt/keys.js';
import { createMint, type Mint } from '../jwt/mint.js';
import { type JwtRecord, publishedKeys, readJwtRecord } from '../jwt/record.js';
import { jwtRotation } from '../jwt/rotation.js';
import { mintsJwts } from '../jwt/settings.js';
import type { JwtKey } from '../pki/jwt-key.js';
import { backoff } from '../runtime/backoff.js';
import { lazy } from '../runtime/once.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import type { Routes } from '../server/http.js';
import { discoveryPages, type JwtBundles, type JwtService } from '../server/jwt-service.js';
import type { Authenticator } from '../verifiers/authenticator.js';
import type { Services } from './services.js';

export interface RunningJwt {
  published(): PublishedKeys;
  /** OIDC discovery. */
  readonly pages: Routes;
  /** The gRPC service, which passes on the keys of other trust domains too. */
  serviceWith(foreign: () => JwtBundles): JwtService;
}

export async function startJwt(services: Services, authenticator: Authenticator): Promise<RunningJwt> {
  const { core, authority } = services;
  const { config, trustDomain } = core;
  const { issuer } = config.jwt;
  const keys = mintsJwts(config.jwt) ? await keepKeys(services) : undefined;
  const none = publishedKeys(await readJwtRecord(core.store), authority.view().record, false);
  const published = keys?.published ?? (() => none);
  const upToDate = (): readonly JwtKey[] | undefined => (keys?.isFresh() === false ? undefined : published().keys);
  const mint = keys && mintWith(keys, authenticator, services);

  return {
    published,
    pages: issuer ? discoveryPages(issuer, upToDate) : {},
    serviceWith: (foreign) => ({
      mint,
      bundles() {
        const [ours, { keys: theirs, refresh }] = [upToDate(), foreign()];
        const soonest = Math.min(refresh, refreshHintOf(config.rotation.minWait));
        return ours && { keys: new Map([...theirs, [trustDomain, ours]]), refresh: soonest };
      },
    }),
  };
}

/** A JWT key that cannot be made or opened is a problem, and does not stop certificates. */
async function keepKeys({ core, authority, every }: Services): Promise<JwtKeys> {
  const { config, problems, memory, steadyClock } = core;
  // The view keeps an older record while a new signer cannot be opened.
  const ca = () => memory.held ?? authority.view().record;
  const [keys, rotation] = [jwtKeys(core, ca), jwtRotation(core, config.jwt)];
  const leaveOldCopy = lazy(async () => {
    const generation = await rotation.lastReplacement();
    if (generation > 0) await rotation.replace(ca(), generation).then(keys.follow);
  });

  async function rotate(record: JwtRecord | undefined): Promise<true> {
    await leaveOldCopy();
    if (rotation.isDue(record, ca())) await rotation.step(ca()).then(keys.follow);
    if (record && config.rotation.destroyKeys) await rotation.destroyUnusedKeys(record);
    return true;
  }

  // A KMS bills each attempt, so those that fail are spaced out.
  let [failures, retryAt] = [0, 0];
  async function keep(): Promise<void> {
    // First, so that no step is taken from a record that has gone back.
    const record = await keys.follow();
    if (memory.forked || steadyClock() < retryAt) return;
    failures = (await problems.watch('jwt-rotation', () => rotate(record))) ? 0 : failures + 1;
    retryAt = failures && steadyClock() + backoff(failures, SECOND, MINUTE);
  }

  await problems.watch('jwt-record', keep);
  every(SECOND, 'jwt-record', keep);
  return keys;
}

function mintWith(keys: JwtKeys, authenticator: Authenticator, { core, metrics }: Services): Mint {
  const { config, clock } = core;
  const requests = new Counter({
    name: 'castellan_jwt_requests_total',
    help: 'Requests for JWT-SVIDs, by result: issued, or a reason code.',
    labelNames: ['result'],
    registers: [metrics.registry],
  });
  return createMint({
    ...config.jwt,
    authenticator,
    keys,
    clock,
    serverId: config.server.id,
    rateLimit: rateLimit(config.limits, clock),
    audit: core.auditLog(),
    count: (result) => requests.inc({ result }),
  });
}
