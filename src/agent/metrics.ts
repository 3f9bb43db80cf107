import { SECOND } from '../runtime/time.js';
import type { Page } from '../server/http.js';
import type { IdentityStatus } from './status.js';

const seconds = (time: string): number => Date.parse(time) / SECOND;

/** Built anew for each scrape. The library is loaded by the first, so an agent that has none does not pay for it. */
export async function metricsPage(statuses: ReadonlyMap<string, IdentityStatus>): Promise<Page> {
  const { Counter, Gauge, Registry } = (await import('prom-client')).default;
  const registry = new Registry();
  const metric = (name: string, help: string, ...more: string[]) => ({
    name: `castellan_agent_${name}`,
    help,
    labelNames: ['identity', ...more],
    registers: [registry],
  });
  const expiry = new Gauge(metric('certificate_expiry_timestamp_seconds', 'When a chain expires.', 'secret'));
  const renewed = new Gauge(metric('last_renewal_timestamp_seconds', 'When the certificate was obtained.'));
  const failures = new Counter(metric('renewal_failures_total', 'Enrolments and renewals that failed.'));
  const ready = new Gauge(metric('ready', 'Whether every certificate is loaded and valid now.'));
  const failing = new Gauge(metric('problems', 'How many things are failing now.'));

  for (const [identity, { certificates, renewal, notReadyReason, problems }] of statuses) {
    for (const { secret, notAfter } of certificates) expiry.set({ identity, secret }, seconds(notAfter));
    if (renewal?.last) renewed.set({ identity }, seconds(renewal.last));
    if (renewal) failures.inc({ identity }, renewal.failures);
    ready.set({ identity }, notReadyReason ? 0 : 1);
    failing.set({ identity }, Object.keys(problems).length);
  }
  return { type: registry.contentType, body: await registry.metrics() };
}
