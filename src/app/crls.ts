import { join } from 'node:path';
import { CoverageGap, type CrlPublisher, crlPublisher } from '../revocation/crl/publisher.js';
import { type CrlFile, relayedFrom } from '../revocation/crl/relayed.js';
import { revokedCertificates } from '../revocation/crl/revoked.js';
import { explain, UsageError } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import type { Core } from './core.js';
import type { Services } from './services.js';

export function openCrls(core: Core): Promise<CrlPublisher> {
  const { config, store, ledger, clock } = core;
  const { file, sign } = config.crl;
  if (sign && !ledger) {
    throw new UsageError(
      `crl.sign finds serials in the ledger, and the ${config.store.type} store keeps none; use the sqlite or postgres store`,
    );
  }
  const files: CrlFile[] = file ? [{ path: file, required: true }] : [];
  for (const source of [config.authority, config.authority.next]) {
    if (source?.mode === 'intermediate' && source.directory)
      files.push({ path: join(source.directory, 'ca-crl.pem'), required: false });
  }
  const revoked = sign && ledger ? revokedCertificates(store, ledger, clock) : undefined;
  return crlPublisher(core, { relayed: relayedFrom(files), revoked });
}

/**
 * Keeps the revocation lists fresh, and gives a way to read them. A gap refuses the start. One that opens later is
 * reported, and signing goes on.
 */
export async function startCrls({ core, authority, metrics, every }: Services): Promise<CrlPublisher['text']> {
  const publisher = await openCrls(core);
  const refresh = (): Promise<void> => publisher.refresh(authority.view());
  await refresh().catch((error: unknown) => {
    if (error instanceof CoverageGap) throw new UsageError(explain(error));
    core.problems.report('crl', error);
  });
  every(SECOND, 'crl', refresh);
  metrics.gauge(
    'castellan_crl_next_update_timestamp_seconds',
    'When each revocation list expires.',
    () =>
      publisher
        .lists()
        .flatMap(({ subject, nextUpdate, dropAt }) =>
          nextUpdate && !dropAt ? [[nextUpdate / SECOND, { subject }] as const] : [],
        ),
    ['subject'],
  );
  return publisher.text;
}
