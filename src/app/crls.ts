import type { Authority } from '../ca/authority.js';
import { readRecord } from '../ca/context.js';
import type { Issuer } from '../ca/issuers/issuer.js';
import { issuerAtStart } from '../ca/issuers/issuers.js';
import { type AuthorityRecord, anchorsOf, type Generation, shareAnchor } from '../ca/record.js';
import { coveredBy, describeGap, maySignCrls } from '../revocation/crl/coverage.js';
import { type EarlierLeaves, earlierLeavesByHorizon, earlierLeavesIn } from '../revocation/crl/earlier-leaves.js';
import { checkIssuerKeys } from '../revocation/crl/issuer-keys.js';
import { relayedCrl } from '../revocation/crl/latest.js';
import { CoverageGap, type CrlPublisher, crlPublisher, inForce } from '../revocation/crl/publisher.js';
import { revokedCertificates } from '../revocation/crl/revoked.js';
import { storedCrls } from '../revocation/crl/stored.js';
import { suppliedCrls } from '../revocation/crl/supplied.js';
import { explain, UsageError } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import { type CrlService, crlPages, crlService } from '../server/crl-service.js';
import type { Routes } from '../server/http.js';
import type { Core } from './core.js';
import { crlFilesOf } from './crl-issuing.js';
import type { Services } from './services.js';

/** The ways in which CRLs leave the server. */
export interface CrlOutputs extends Pick<CrlPublisher, 'text'> {
  readonly service: CrlService;
  readonly pages: Routes;
}

/** Keeps the CRLs fresh. A gap refuses the start. One that opens later is reported, and signing goes on. */
export async function startCrls({ core, authority, metrics, every }: Services): Promise<CrlOutputs> {
  const [publisher, service] = [await openCrls(core), crlService()];
  const refresh = (): Promise<void> =>
    publisher.refresh(authority.view()).finally(() => service.publish(publisher.current()));
  await refresh().catch((error: unknown) => {
    if (error instanceof CoverageGap) throw new UsageError(explain(error));
    core.problems.report('crl', error);
  });
  every(SECOND, 'crl', async () => authority.forked() || refresh());
  if (core.issuerStore && core.next) every(SECOND, 'crl.next', () => prepareNext(core, authority));
  metrics.gauge(
    'castellan_crl_next_update_timestamp_seconds',
    'When each CRL expires.',
    () =>
      (publisher.current()?.crls ?? []).flatMap(({ subject, crl: { nextUpdate }, retiring }) =>
        nextUpdate && !retiring ? [[nextUpdate / SECOND, { subject }] as const] : [],
      ),
    ['subject'],
  );
  return { text: publisher.text, service, pages: crlPages(publisher.current) };
}

export async function openCrls(core: Core): Promise<CrlPublisher> {
  const { config, store, ledger, clock, log, issuerStore } = core;
  await checkSettings(core);
  return crlPublisher(core, {
    supplied: suppliedCrls(crlFilesOf(config), log),
    revoked: config.crl.sign && ledger ? revokedCertificates(store, ledger, clock) : undefined,
    issuers: issuerStore,
    earlierLeaves: (record, issuer) => earlierLeavesOf(core, record, issuer),
  });
}

/** Throws whatever would make `serve` refuse to start for its CRLs, and otherwise describes them. It writes nothing. */
export async function checkCrls(core: Core): Promise<string> {
  const { config, store, log } = core;
  const { sign } = config.crl;
  await checkSettings(core);
  // A start reads them all, and stops at one that is damaged.
  await Promise.all([storedCrls(store).list(), core.issuerStore?.list()]);
  const { crls, unusable } = await suppliedCrls(crlFilesOf(config), log)();
  if (unusable) throw new UsageError(explain(unusable));
  if (!sign && crls.length === 0) return 'none are configured';

  const signing = await signingNow(core);
  if (!signing && !sign)
    throw new UsageError(
      'the root that `serve` will create needs a CRL too, since peers want one from every CA; set crl.sign',
    );
  for (const item of signing ? coveredBy(signing.generation, signing.issuer) : []) {
    const { ca, signer } = item;
    const ours = signer && (sign || (signing?.issuer.delegated && ca.caId === signing.issuer.path[0]?.caId));
    const stored = (await storedCrls(store).get(ca.caId))?.value;
    if (!(ours ? maySignCrls(ca) : relayedCrl(ca, inForce(crls, core), stored)))
      throw new UsageError(describeGap(item));
  }
  return `every CA on the chain has a CRL (${crls.length} supplied)`;
}

async function checkSettings({ config, ledger, issuerStore }: Core): Promise<void> {
  const { authority, crl, dataDir } = config;
  if (crl.sign && !ledger) {
    throw new UsageError(
      `crl.sign finds serials in the ledger, and the ${config.store.type} store keeps none; use the sqlite or postgres store`,
    );
  }
  if (crl.distributionPoint && !issuerStore)
    throw new UsageError('crl.distributionPoint would have no CRL to serve; set crl.sign or crl.file');
  const upstream = [authority, authority.next].some((source) => source?.mode === 'intermediate' && source.upstream);
  if (issuerStore && (upstream || authority.signing === 'delegated')) await checkIssuerKeys(crl.issuerSecret, dataDir);
}

/** The issuer that `serve` would start with. There is none if it has yet to create the root. */
async function signingNow(core: Core): Promise<{ generation: Generation; issuer: Issuer } | undefined> {
  const stored = await readRecord(core);
  const started = stored && (await issuerAtStart(core, stored));
  const signing = started
    ? { generation: started.record.current, issuer: started.issuer }
    : await core.source.snapshot?.();
  await signing?.issuer.prepare?.(anchorsOf(signing.generation));
  return signing;
}

/** With no ledger to look in, they are feared only where signing would be delegated if there were no CRLs. */
async function earlierLeavesOf(core: Core, record: AuthorityRecord, issuer: Issuer): Promise<EarlierLeaves> {
  const { config, store, ledger, clock } = core;
  // An RA's CAs are the upstream's, whose CRLs only the operator can vouch for.
  if (issuer.path.length === 0) return () => 0;
  if (ledger) return earlierLeavesIn(ledger, clock);
  const remoteKey = config.authority.signing !== 'direct' && issuer.signers.some(({ signer }) => !signer.privateKey);
  return issuer.delegated || remoteKey ? earlierLeavesByHorizon(store, clock, record) : () => 0;
}

/** During a rotation to an upstream, has it certify an issuer early, so that the CRL is out before the switch. */
async function prepareNext({ next }: Core, authority: Authority): Promise<void> {
  const { phase, other } = authority.view().record;
  if (phase !== 'publishing' || other?.mode !== 'intermediate') return;
  const coming = await next?.snapshot?.().catch(() => undefined);
  if (!coming || !shareAnchor(coming.generation, other)) return;
  await coming.issuer.prepare?.(anchorsOf(other));
  await coming.issuer.refresh();
}
