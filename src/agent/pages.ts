import { writeCertificates } from '../pki/certificate.js';
import { earliestExpiry } from '../pki/path.js';
import { formatTime } from '../runtime/time.js';
import type { Page, Routes } from '../server/http.js';
import type { AgentContext } from './context.js';
import { isNotYetValid } from './identity/validity.js';
import type { Sds } from './xds/sds.js';
import { certificatesOf, type SdsSecret } from './xds/secrets.js';

/** Health, and the debug pages of Istio's node agent. They are built from certificates alone, so no key can reach them. */
export function agentPages(secrets: readonly SdsSecret[], { clients }: Sds, { clock, problems }: AgentContext): Routes {
  function debug(scope: SdsSecret['scope']): Page {
    const inScope = (secret: SdsSecret): boolean => secret.scope === scope;
    const report = {
      clients: [...clients].flatMap(({ connection, proxy, wanted }) =>
        wanted
          .filter(inScope)
          .map((secret) => ({ connection_id: `${proxy}-${connection}`, proxy, ...describe(secret) })),
      ),
      secrets: secrets.filter(inScope).map(describe),
      problems: Object.fromEntries(problems.current()),
    };
    return { type: 'application/json', body: `${JSON.stringify(report, null, 2)}\n` };
  }

  function notReadyReason(): string | undefined {
    for (const { name, feed } of secrets.filter(({ part }) => part === 'chain')) {
      const material = feed.get();
      if (!material) return `${name} has no certificate yet`;
      if (earliestExpiry(material.chain) <= clock()) return `the certificate of ${name} has expired`;
      if (isNotYetValid(material, clock())) return `the certificate of ${name} is not valid yet; check the clocks`;
    }
    return undefined;
  }

  return {
    '/healthz': () => ({ body: 'ok\n' }),
    '/readyz': () => ({ status: notReadyReason() ? 503 : 200, body: `${notReadyReason() ?? 'ok'}\n` }),
    '/debug/sds/workload': () => debug('workload'),
    '/debug/sds/gateway': () => debug('gateway'),
  };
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
