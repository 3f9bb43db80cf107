import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { stringify } from 'yaml';
import { scratch } from './directory.js';
import { mustRun } from './process.js';
import { fromDebian } from './programs.js';

export const ALERTS = fileURLToPath(new URL('../../deploy/prometheus/alerts.yaml', import.meta.url));

export const promtool = async (args: string[], options = {}) =>
  mustRun(await fromDebian(['prometheus'], 'usr/bin/promtool'), args, options);

/** A promtool test: with `series` sampled each minute, exactly the `firing` alerts fire at `time`. */
export const scenario = (series: Record<string, string>, firing: string[], time = '3h') => ({
  interval: '1m',
  input_series: Object.entries(series).map(([name, values]) => ({ series: name, values })),
  promql_expr_test: [
    {
      expr: 'group by (alertname) (ALERTS{alertstate="firing"})',
      eval_time: time,
      exp_samples: firing.map((name) => ({ labels: `{alertname="${name}"}`, value: 1 })),
    },
  ],
});

export function testAlerts(tests: ReturnType<typeof scenario>[]) {
  const directory = scratch({ 'tests.yaml': stringify({ rule_files: [ALERTS], tests }) });
  return promtool(['test', 'rules', join(directory, 'tests.yaml')]);
}
