import { Counter } from 'prom-client';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { Metrics } from './metrics.js';

export function describeKubernetes({ registry }: Metrics, { kubernetesCalls }: KubernetesContext): void {
  const counter: Counter = new Counter({
    name: 'castellan_kubernetes_requests_total',
    help: 'Calls to Kubernetes API servers that have ended. The code is "none" if no answer came.',
    labelNames: ['method', 'resource', 'code'],
    registers: [registry],
    collect() {
      counter.reset();
      for (const { labels, count } of kubernetesCalls()) counter.inc(labels, count);
    },
  });
}
