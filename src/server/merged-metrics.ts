import { AggregatorRegistry, type Registry } from 'prom-client';

/** One metric with its samples, in the form that travels between processes. */
export interface MetricFamily {
  readonly name: string;
  readonly type: string;
  readonly aggregator: string;
}

/** Our gauges merge to their least value, which for a time left or for readiness is the worst. These are the rest. */
const MERGED_BY: Record<string, string> = {
  castellan_queue_length: 'sum',
  castellan_handshake_queue_length: 'sum',
  castellan_controllers_leader: 'max',
  castellan_rotation_phase: 'max',
  process_start_time_seconds: 'min',
};

export async function familiesOf(registry: Registry): Promise<MetricFamily[]> {
  return (await registry.getMetricsAsJSON()).map((family) => ({
    ...family,
    type: String(family.type),
    aggregator: MERGED_BY[family.name] ?? family.aggregator,
  }));
}

/** Several processes' metrics as one. */
export interface MergedMetrics {
  update(process: number, families: MetricFamily[]): void;
  /** Drops a process's gauges. Its counts stay, since a sum that fell would read as a restart from zero. */
  retire(process: number): void;
  registry(): Registry;
}

export function mergedMetrics(): MergedMetrics {
  const latest = new Map<number, MetricFamily[]>();
  const retired: MetricFamily[][] = [];
  return {
    update: (process, families) => void latest.set(process, families),
    retire(process) {
      const counts = (latest.get(process) ?? []).filter(({ type }) => type !== 'gauge');
      latest.delete(process);
      const sum = AggregatorRegistry.aggregate([...retired.splice(0), counts]);
      // Those of an aggregate hold their samples themselves, so nothing has to be awaited.
      retired.push(sum.getMetricsAsArray().map((family) => ({ ...family, type: String(family.type) })));
    },
    registry: () => AggregatorRegistry.aggregate([...latest.values(), ...retired]),
  };
}
