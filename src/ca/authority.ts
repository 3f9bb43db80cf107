import { expiryWarnings } from '../pki/roots.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import { NeedsOperator } from '../runtime/errors.js';
import { singleFlight } from '../runtime/once.js';
import { formatTime, wholeSeconds } from '../runtime/time.js';
import { type CaContext, sourcesOf } from './context.js';
import { ensureRecord } from './continuity/creation.js';
import { updateRecord } from './continuity/following.js';
import type { Approved, Issued, Issuer, LeafRequest } from './issuers/issuer.js';
import { issuersOf } from './issuers/issuers.js';
import { type AuthorityRecord, expiryOf, generationsOf, shareAnchor } from './record.js';
import { anchorsAt, isCurrent, type Trust, trustOf } from './trust.js';

/** One version of the record with the issuer that goes with it. It is replaced whole. */
export interface AuthorityView {
  readonly record: AuthorityRecord;
  readonly trust: Trust;
  /** Absent when the old issuer is no longer trusted and the new one cannot be had. */
  readonly issuer?: Issuer;
}

/** A leaf and the roots that go with it. */
export interface Grant extends Issued {
  readonly issuedAt: number;
  readonly trust: Trust;
}

/** One replica's live CA. */
export interface Authority {
  view(): AuthorityView;
  /** Why nothing can be signed now, if that is so. */
  notReadyReason(): string | undefined;
  /** Whether the store holds a fork or another CA, so that nothing may be published from this view. */
  forked(): boolean;
  /** Issues a leaf that a rotation will wait for. */
  issue(request: Approved): Promise<Grant>;
  /** Issues the server's own leaf, which policy would refuse. It follows a rotation at once, so none waits for it. */
  issueServing(request: LeafRequest): Promise<Grant>;
  /** Follows the store. Like the next, it is called about once a second, and reports what goes wrong. */
  followRecord(): Promise<void>;
  /** Follows files and upstreams, and renews a delegated issuer. */
  followSources(): Promise<void>;
}

/** The horizon is raised by a tenth of a lifetime more than is needed, so that writes are rare. */
const SLACK = 0.1;

const DISTRUSTED = 'the root that signs was dropped in an emergency rotation; run `castellan rotate emergency`';

export async function openAuthority(context: CaContext): Promise<Authority> {
  const { clock, memory, problems, log } = context;
  const issuers = issuersOf(context, (change) => updateRecord(context, change));
  let view: AuthorityView;
  /** Whether the last attempt to follow the store worked. Until the next one does, requests do not wait for it. */
  let following = true;
  let wantedHorizon = 0;

  async function viewOf(record: AuthorityRecord, trust: Trust): Promise<AuthorityView> {
    if (trust.anchors.length === 0) throw new NeedsOperator(DISTRUSTED);
    const issuer = await issuers.issuerFor(record.current);
    await issuer.prepare?.(anchorsAt(trust, clock()));
    return { record, trust, issuer };
  }

  async function adopt(record: AuthorityRecord): Promise<void> {
    const unchanged = isCurrent(view.trust, record, clock());
    const trust = unchanged ? view.trust : trustOf(record, clock());
    try {
      view = await viewOf(record, trust);
      if (!unchanged)
        log.info(
          { phase: record.phase, roots: trust.roots.map(({ name }) => name) },
          'the roots or the signer changed',
        );
    } catch (error) {
      // To go on from the older record is safe, as for any stale replica, unless its root has been dropped.
      const listed = generationsOf(record).some((known) => shareAnchor(known, view.record.current));
      const distrusted = view.trust.roots.some(({ caId }) => record.distrusted.includes(caId));
      if (!listed || distrusted || !view.issuer) view = { record, trust };
      throw error;
    }
  }

  /** Reads the record, and raises its horizon if a request needs that. */
  const sync = singleFlight(async () => {
    const horizon = wantedHorizon;
    const done = await problems.watch('authority', async () => {
      const raised = (record: AuthorityRecord) => (record.horizon >= horizon ? record : { ...record, horizon });
      const record = await updateRecord(context, raised).catch(async (error: unknown) => {
        // What is held may have learnt from a fork that a root is distrusted.
        if (memory.forked && memory.held) await adopt(memory.held);
        throw error;
      });
      await adopt(record);
      return true;
    });
    if (wantedHorizon === horizon) wantedHorizon = 0;
    following = done === true;
  });

  /** Tries to have the horizon cover `notAfter`. Twice, since a write that is already under way may ask for less. */
  async function cover(notAfter: number): Promise<void> {
    for (let tries = 0; tries < 2 && view.record.horizon < notAfter; tries++) {
      if (wantedHorizon < notAfter) wantedHorizon = Math.ceil(notAfter + SLACK * (notAfter - clock()));
      if (following) await sync();
    }
  }

  async function sign(request: LeafRequest, from: AuthorityView, now: number, limit: number): Promise<Grant> {
    const { id, hosts, commonName, csr, lineage, ttl, certSigner } = request;
    const { issuer, trust } = from;
    const notAfter = wholeSeconds(Math.min(now + ttl, issuer?.notAfter ?? 0, limit));
    if (!issuer || notAfter <= now || now < validFrom(issuer)) {
      throw refusal('ca_not_ready', 'the CA cannot sign just now', { cause: notReadyReason() });
    }
    const anchors = anchorsAt(trust, now);
    const issued = await orUnavailable('signer_unavailable', 'the certificate could not be signed', () =>
      issuer.issue({ id, hosts, commonName, csr, lineage, certSigner, now, notAfter, anchors }),
    );
    return { issuedAt: now, trust, ...issued };
  }

  function notReadyReason(): string | undefined {
    const { issuer, record, trust } = view;
    if (trust.anchors.length === 0) return DISTRUSTED;
    if (!issuer) return 'the CA key cannot be opened';
    if (issuer.notAfter <= clock()) return 'the CA certificate has expired';
    if (clock() < validFrom(issuer))
      return `the CA certificate is not valid until ${formatTime(validFrom(issuer))}; check the clock`;
    if (!issuer.working) return 'the signer is failing';
    if (!following && wholeSeconds(record.horizon) <= clock())
      return 'the CA record cannot be followed, and its horizon has passed';
    return undefined;
  }

  let warned = new Set<string>();
  function logWarnings(): void {
    const warnings = new Set([...issuers.warnings(), ...expiryWarnings(view.trust.listedRoots, clock())]);
    for (const warning of warnings) if (!warned.has(warning)) log.warn(warning);
    warned = warnings;
  }

  async function pollSources(): Promise<void> {
    const failures = await issuers.poll();
    for (const source of sourcesOf(context)) {
      const topic = source === context.next ? 'authority.next' : 'authority.source';
      if (failures.has(source)) problems.report(topic, failures.get(source));
      else problems.clear(topic);
    }
  }

  await ensureRecord(context);
  await pollSources();
  const record = await updateRecord(context, (stored) => stored);
  const expiry = expiryOf(record.current);
  if (expiry <= clock())
    throw new NeedsOperator(
      `the root expired at ${formatTime(expiry)}; replace it with \`castellan rotate emergency\``,
    );
  view = await viewOf(record, trustOf(record, clock()));
  logWarnings();

  return {
    view: () => view,
    notReadyReason,
    forked: () => memory.forked ?? false,
    async issue(request) {
      const now = clock();
      const wanted = wholeSeconds(Math.min(now + request.ttl, view.issuer?.notAfter ?? 0));
      if (wanted > view.record.horizon) await cover(wanted);
      // If the horizon could not be raised, the leaf is shortened to it.
      const from = view;
      const grant = await sign(request, from, now, from.record.horizon);
      if (grant.notAfter <= from.record.horizon) return grant;

      // An upstream granted more than was asked. The leaf may go out only if this same epoch comes to cover it.
      await cover(grant.notAfter);
      if (view.trust === grant.trust && view.record.horizon >= grant.notAfter) return grant;
      throw refusal('horizon_exceeded', "the certificate's lifetime could not be recorded");
    },
    issueServing: (request) => sign(request, view, clock(), Infinity),
    followRecord: sync,
    async followSources() {
      await pollSources();
      await problems.watch('issuer', async () => view.issuer?.refresh());
      logWarnings();
    },
  };
}

const validFrom = ({ path }: Issuer): number => path.reduce((latest, { notBefore }) => Math.max(latest, notBefore), 0);
