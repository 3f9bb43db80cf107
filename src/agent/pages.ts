import { writeCertificates } from '../pki/certificate.js';
import { earliestExpiry } from '../pki/path.js';
import { formatTime } from '../runtime/time.js';
import type { Page, Routes } from '../server/http.js';
import { SOLE_IDENTITY } from './identity-settings.js';
import { metricsPage } from './metrics.js';
import type { IdentityStatus } from './status.js';
import type { Sds } from './xds/sds.js';
import { certificatesOf, type SdsSecret } from './xds/secrets.js';

/** Health, and the debug pages of Istio's node agent. They are built from certificates alone, so no key can reach them. */
export function agentPages(secrets: readonly SdsSecret[], { clients }: Sds, status: () => IdentityStatus): Routes {
  function debug(scope: SdsSecret['scope']): Page {
    const inScope = (secret: SdsSecret): boolean => secret.scope === scope;
    const report = {
      clients: [...clients].flatMap(({ connection, proxy, wanted }) =>
        wanted
          .filter(inScope)
          .map((secret) => ({ connection_id: `${proxy}-${connection}`, proxy, ...describe(secret) })),
      ),
      secrets: secrets.filter(inScope).map(describe),
      problems: status().problems,
    };
    return { type: 'application/json', body: `${JSON.stringify(report, null, 2)}\n` };
  }

  return {
    ...healthPages(() => new Map([[SOLE_IDENTITY, status()]])),
    '/debug/sds/workload': () => debug('workload'),
    '/debug/sds/gateway': () => debug('gateway'),
  };
}

/** Health for them all, and each one's own pages beneath `/identities/NAME`. */
export function pagesOfSeveral(agents: ReadonlyMap<string, { pages: Routes; status(): IdentityStatus }>): Routes {
  const own = [...agents].flatMap(([name, { pages }]) =>
    Object.entries(pages)
      .filter(([path]) => path !== '/metrics')
      .map(([path, page]) => [`/identities/${name}${path}`, page] as const),
  );
  const statuses = () => new Map([...agents].map(([name, { status }]) => [name, status()]));
  return { ...healthPages(statuses), ...Object.fromEntries(own) };
}

function healthPages(statuses: () => ReadonlyMap<string, IdentityStatus>): Routes {
  function readiness(): Page {
    const all = statuses();
    const reasons = [...all].flatMap(([name, { notReadyReason }]) =>
      notReadyReason ? [all.size > 1 ? `${name}: ${notReadyReason}` : notReadyReason] : [],
    );
    return { status: reasons.length > 0 ? 503 : 200, body: `${reasons.join('\n') || 'ok'}\n` };
  }
  return { '/healthz': () => ({ body: 'ok\n' }), '/readyz': readiness, '/metrics': () => metricsPage(statuses()) };
}

function describe(secret: SdsSecret): Record<string, string> {
  const certificates = certificatesOf(secret);
  const [first] = certificates;
  const pem = writeCertificates(certificates);
  return {
    resource_name: secret.name,
    certificate_chain: secret.part === 'chain' ? pem : '',
    root_cert: secret.part === 'roots' ? pem : '',
    created_time: first ? formatTime(first.notBefore) : '',
    expire_time: first ? formatTime(earliestExpiry(certificates)) : '',
  };
}
