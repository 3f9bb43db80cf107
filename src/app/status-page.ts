import type { Page } from '../server/http.js';
import { statusPage } from '../server/status-page/page.js';
import { SAMPLE_INTERVAL, trackRates } from '../server/status-page/rates.js';
import type { Services } from './services.js';

/** Samples what the status page needs, and gives a way to render it. */
export async function startStatusPage(
  { core, authority, metrics, every }: Services,
  notReadyReason: () => string | undefined,
): Promise<() => Promise<Page>> {
  const { clock, maxTtl, problems, rotation } = core;
  const rates = trackRates(clock);
  // Planning may read the store, which a visitor to the page should not be able to make us do.
  const planNow = () => rotation.plan(authority.view().record).catch(() => undefined);
  let planned = { epoch: authority.view().record.epoch, plan: await planNow() };
  every(SAMPLE_INTERVAL, 'status-page', async () => {
    rates.sample(await metrics.totals());
    planned = { epoch: authority.view().record.epoch, plan: await planNow() };
  });

  return async () => {
    const view = authority.view();
    if (planned.epoch !== view.record.epoch) planned = { epoch: view.record.epoch, plan: await planNow() };
    const open = [...problems.current().keys()];
    return statusPage({
      ...view,
      now: clock(),
      maxTtl,
      notReadyReason: notReadyReason(),
      problems: open,
      plan: planned.plan,
      rates,
    });
  };
}
