import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Authority } from '../authority/authority.js';
import type { Context } from '../common/context.js';
import type { RefusalKind } from '../common/errors.js';
import { SECOND } from '../common/time.js';
import type { Decision } from '../issuance/decision.js';
import { distinct } from '../pki/certificate.js';

export interface Metrics {
  readonly registry: Registry;
  count(decision: Decision): void;
  /** Since the start. */
  totals(): Promise<{ issued: number; refused: number }>;
  /** Adds a gauge whose samples are computed at each scrape, so that it can never be out of date. */
  gauge(name: string, help: string, samples: () => readonly Sample[], labelNames?: readonly string[]): void;
}

export type Sample = readonly [value: number, labels?: Record<string, string>];

/** istiod's values for the `error` label. */
const SIGN_ERRORS: Partial<Record<RefusalKind, string>> = {
  invalid: 'CSR_ERROR',
  unavailable: 'CA_NOT_READY',
  internal: 'CERT_GEN_ERROR',
};
const LATENCY_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

/** No label holds an identity, or anything else that a caller chose. */
export function createMetrics(): Metrics {
  const registry = new Registry();
  const registers = [registry];
  collectDefaultMetrics({ register: registry, eventLoopMonitoringPrecision: 100 });
  const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
    new Counter({ name, help, labelNames, registers });

  const received = counter('citadel_server_csr_count', 'Requests received.');
  const succeeded = counter('citadel_server_success_cert_issuance_count', 'Certificates issued.');
  const unauthenticated = counter(
    'citadel_server_authentication_failure_count',
    'Requests whose credential was refused.',
  );
  const unparsed = counter('citadel_server_csr_parsing_err_count', 'Requests whose CSR was refused.');
  const unidentified = counter(
    'citadel_server_id_extraction_err_count',
    'Requests for an identity that cannot be issued.',
  );
  const unsigned = counter('citadel_server_csr_sign_err_count', 'Requests that failed after authentication.', 'error');
  const issued = counter('castellan_issued_total', 'Certificates issued, by verifier.', 'verifier');
  const refused = counter('castellan_refusals_total', 'Requests refused, by kind and reason.', 'kind', 'reason');
  const latency = new Histogram({
    name: 'castellan_request_duration_seconds',
    help: 'Time from a request to its decision.',
    buckets: LATENCY_BUCKETS,
    registers,
  });

  return {
    registry,
    count({ facts, refusal, elapsed }) {
      received.inc();
      latency.observe(elapsed / SECOND);
      if (!refusal) {
        succeeded.inc();
        return issued.inc({ verifier: facts.verifier });
      }
      const { kind, reason } = refusal;
      refused.inc({ kind, reason });
      if (kind === 'unauthenticated' || reason === 'impersonation_denied') unauthenticated.inc();
      if (reason === 'csr_invalid') unparsed.inc();
      if (reason === 'identity_invalid') unidentified.inc();
      if (facts.verifier && SIGN_ERRORS[kind]) unsigned.inc({ error: SIGN_ERRORS[kind] });
    },
    totals: async () => ({ issued: await sum(succeeded), refused: await sum(refused) }),
    gauge(name, help, samples, labelNames = []) {
      const gauge: Gauge = new Gauge({
        name,
        help,
        labelNames,
        registers,
        aggregator: 'min',
        collect() {
          gauge.reset();
          for (const [value, labels = {}] of samples()) gauge.set(labels, value);
        },
      });
    },
  };
}

async function sum(counter: Counter): Promise<number> {
  return (await counter.get()).values.reduce((total, { value }) => total + value, 0);
}

export function describeAuthority({ gauge }: Metrics, authority: Authority, { clock, problems }: Context): void {
  const rootExpiry = (): number => Math.max(...authority.view().trust.anchors.map(({ root }) => root.notAfter));
  const signsUntil = (): number => authority.view().issuer?.notAfter ?? 0;
  /** Without a delegated issuer, whose few days would trip the alerts that people have on istiod's metric. */
  function chainExpiry(): number {
    const { issuer } = authority.view();
    return issuer?.delegated ? Math.min(...issuer.path.slice(1).map(({ notAfter }) => notAfter)) : signsUntil();
  }
  for (const [name, what, expiry] of [
    ['root_cert', 'the signing root', rootExpiry],
    ['cert_chain', 'the signing chain', chainExpiry],
  ] as const) {
    gauge(`citadel_server_${name}_expiry_timestamp`, `When ${what} expires, in Unix seconds.`, () => [
      [expiry() / SECOND],
    ]);
    gauge(`citadel_server_${name}_expiry_seconds`, `Seconds until ${what} expires.`, () => [
      [(expiry() - clock()) / SECOND],
    ]);
  }

  function certificates(): Sample[] {
    const { trust, issuer } = authority.view();
    const delegated = issuer?.delegated ? issuer.path[0] : undefined;
    return distinct([...(issuer?.path ?? []), ...trust.roots]).map((ca) => {
      const isRoot = trust.roots.some(({ fingerprint }) => fingerprint === ca.fingerprint);
      const role = isRoot ? 'root' : ca === delegated ? 'issuer' : 'intermediate';
      return [ca.notAfter / SECOND, { role, subject: ca.name, serial: ca.serial }];
    });
  }
  function phases(): Sample[] {
    return ['stable', 'publishing', 'retiring'].map((phase) => [
      Number(phase === authority.view().record.phase),
      { phase },
    ]);
  }
  const open = (): Sample[] => [...problems.current().keys()].map((topic) => [1, { topic }]);
  const waitUntil = (): Sample[] => [[authority.view().record.waitUntil / SECOND]];

  gauge('castellan_ca_certificate_expiry_timestamp_seconds', 'When each CA certificate in use expires.', certificates, [
    'role',
    'subject',
    'serial',
  ]);
  gauge(
    'castellan_signing_seconds_left',
    'How long this process can go on signing with no help from a KMS or an upstream.',
    () => [[Math.max(0, signsUntil() - clock()) / SECOND]],
  );
  gauge('castellan_rotation_phase', '1 for the phase that root rotation is in.', phases, ['phase']);
  gauge('castellan_rotation_wait_until_timestamp_seconds', 'When the phase may end.', waitUntil);
  gauge('castellan_problem', '1 for each topic on which something is wrong now. The log has the cause.', open, [
    'topic',
  ]);
}
