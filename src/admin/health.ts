import { requireSoundClock } from '../ca/continuity/clock.js';
import { keyKeeper } from '../ca/continuity/keys.js';
import { ledgerWatcher } from '../ca/continuity/ledger.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import type { AuthorityRecord } from '../ca/record.js';
import { tryAsServer } from '../ca/trial.js';
import { trustOf } from '../ca/trust.js';
import { jwtKeyCheck } from '../jwt/health.js';
import { mintsJwts } from '../jwt/settings.js';
import type { HealthCheck } from '../runtime/health.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import type { AdminContext } from './context.js';

export const TRIAL = 'trial leaf';

/** The CA that is checked: a server's own view of it, or the one that a command has just read. */
export interface CheckedCa {
  record(): AuthorityRecord;
  /** The issuer to try, or why none is tried. */
  issuer(): Promise<Issuer | string>;
}

/** The one list of checks. `/readyz`, gRPC health, the metrics, the status page, `status` and `check` all go by it. */
export function healthChecks(context: AdminContext, ca: CheckedCa): HealthCheck[] {
  const { config, ledger, rotation, clock, problems } = context;
  const keepKeys = keyKeeper(context, ca.record);
  const watchLedger = ledger && ledgerWatcher(ledger, context);
  let probed = false;

  async function trial(): Promise<string> {
    const issuer = await ca.issuer();
    if (typeof issuer === 'string') return issuer;
    const { listedRoots, anchors } = trustOf(ca.record(), clock());
    await tryAsServer(
      issuer,
      listedRoots,
      anchors.map(({ root }) => root),
      context,
    );
    return 'issued, and completed a mutual TLS handshake';
  }

  async function keys(): Promise<string> {
    const count = await keepKeys();
    return count === 0 ? 'none is in our key store' : `${count} in the key store`;
  }

  async function entries(): Promise<string> {
    if (!watchLedger) return `the ${config.store.type} store keeps none`;
    await watchLedger();
    // A server's appends report on this topic too, and one that failed is not cleared by a mere read.
    if (!probed || problems.current().has('ledger')) await ledger.probe();
    probed = true;
    return 'takes writes';
  }

  async function expiry(): Promise<string> {
    const { alarm } = await rotation.plan(ca.record());
    if (alarm) throw new Error(alarm);
    return 'no CA certificate is about to expire';
  }

  return [
    { name: TRIAL, interval: 5 * MINUTE, run: trial },
    { name: 'keys', interval: 2 * SECOND, run: keys },
    ...(mintsJwts(config.jwt) ? [jwtKeyCheck(context, ca.record)] : []),
    { name: 'ledger', interval: 2 * SECOND, run: entries },
    {
      name: 'clock',
      interval: MINUTE,
      warnsOnly: true,
      run: () => requireSoundClock(context).then(() => 'no leap or disagreement'),
    },
    { name: 'rotation', interval: MINUTE, warnsOnly: true, run: expiry },
  ];
}
