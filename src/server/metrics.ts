import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from 'prom-client';
import type { Decision } from '../issuance/decision.js';
import type { RefusalKind } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';

export interface Metrics {
  readonly registry: Registry;
  count(decision: Decision): void;
  countFailedHandshakes(listener: string, reason: string, failures: number): void;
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
  const handshakes = counter(
    'castellan_tls_handshake_failures_total',
    'TLS handshakes that failed.',
    'listener',
    'reason',
  );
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
    countFailedHandshakes: (listener, reason, failures) => handshakes.inc({ listener, reason }, failures),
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
