import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { readCertificates } from '../../pki/certificate.js';
import { lazy } from '../../runtime/once.js';
import { inSlices, nextTurn } from '../../runtime/slices.js';
import type { Authority, Grant } from '../authority.js';
import type { CaContext } from '../context.js';
import { cautiousClock } from '../continuity/clock.js';
import { HEARTBEAT, withReport } from './merge.js';
import { combined, HOLDERS_NAME, type Holding, holdersRecords, holdingsOf, keyOf, NO_HOLDERS } from './record.js';

/** More than the record has room for. It bounds our memory while the store is down. */
const MAX_PENDING = 20_000;

/** One server process's part in the summary of holders. Its reports must not overlap. */
export interface HolderReporter {
  /** Only touches memory, so no request waits for the store. */
  add(id: string, grant: Grant): void;
  /** Writes if the summary lacks a holder, or if the heartbeat is due. Renewals wait for the heartbeat. */
  report(): Promise<void>;
  /** The last report, once this process can issue no more. */
  close(): Promise<void>;
}

export function holderReporter(context: CaContext, authority: Pick<Authority, 'view' | 'forked'>): HolderReporter {
  const { store, steadyClock } = context;
  const records = holdersRecords(store);
  // A clock that leaps ahead must not erase holders whose certificates are still valid.
  const time = lazy(() => cautiousClock(context));
  const horizon = () => authority.view().record.horizon;
  const own = { name: randomBytes(8).toString('hex'), host: hostname(), startingHorizon: horizon() };
  const pending = new Map<string, Holding>();
  let omittedUntil = 0;
  let previous: { at: number; steadyAt: number; keys: Set<string> } | undefined;

  async function write(final: boolean): Promise<void> {
    if (authority.forked()) return;
    const [steadyAt, now] = [steadyClock(), await (await time())()];
    const holdings = [...pending.values()];
    const report = { ...own, now, horizon: horizon(), holdings, omittedUntil, previousAt: previous?.at, final };
    const { value } = await records.update(HOLDERS_NAME, (stored) => withReport(stored ?? NO_HOLDERS, report));
    await nextTurn();
    const keys = new Set<string>();
    for await (const holding of inSlices(holdingsOf(value))) keys.add(keyOf(holding));
    previous = { at: now, steadyAt, keys };
    // Those that were renewed during the write stay for the next.
    for await (const holding of inSlices(holdings))
      if (pending.get(keyOf(holding)) === holding) pending.delete(keyOf(holding));
  }

  function isDue(): boolean {
    if (!previous) return true;
    const { steadyAt, keys } = previous;
    return steadyClock() - steadyAt >= HEARTBEAT || [...pending.keys()].some((key) => !keys.has(key));
  }

  return {
    add(id, grant) {
      const { trust, issuedAt, notAfter } = grant;
      const root = rootOfGrant(grant);
      const holding = root && { id, epoch: trust.epoch, root, issuedAt, notAfter };
      const known = holding && pending.get(keyOf(holding));
      if (holding && (known || pending.size < MAX_PENDING)) pending.set(keyOf(holding), combined(known, holding));
      else omittedUntil = Math.max(omittedUntil, notAfter);
    },
    report: async () => (isDue() ? write(false) : undefined),
    close: () => write(true),
  };
}

/** There is a choice only where an upstream picks among several roots, so only then is the chain read. */
export function rootOfGrant({ chain, trust: { anchors } }: Grant): Holding['root'] | undefined {
  const top = anchors.length > 1 ? readCertificates(chain.join('')).at(-1) : undefined;
  const { root } =
    anchors.find(({ root }) => !top || (top.issuer.equals(root.subject) && top.isSignedBy(root.publicKey))) ?? {};
  return root && { caId: root.caId, subject: root.name, sha256: root.fingerprint };
}
