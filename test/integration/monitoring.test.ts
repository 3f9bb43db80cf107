import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { chromium } from '../support/chromium.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { ALERTS, promtool, scenario, testAlerts } from '../support/prometheus.js';

const rules = parse(readFileSync(ALERTS, 'utf8')).groups[0].rules;
const { panels } = JSON.parse(readFileSync('deploy/grafana/dashboard.json', 'utf8'));
const queries = panels.flatMap(({ targets }) => targets.map(({ expr }) => expr.replaceAll('$__rate_interval', '5m')));

const DAY = 86_400;
const steady = (value) => `${value}x200`;
const perMinute = (count) => `0+${count}x200`;
const HEALTHY = {
  castellan_ready: steady(1),
  castellan_signing_seconds_left: steady(3 * DAY),
  'castellan_ca_certificate_expiry_timestamp_seconds{role="root"}': steady(100 * DAY),
  'castellan_ca_certificate_expiry_timestamp_seconds{role="issuer"}': steady(3 * DAY),
  'castellan_rotation_phase{phase="stable"}': steady(1),
  castellan_rotation_wait_until_timestamp_seconds: steady(0),
  citadel_server_csr_count: perMinute(100),
  'castellan_refusals_total{kind="unavailable"}': perMinute(1),
  'castellan_refusals_total{kind="unauthenticated"}': perMinute(10),
  castellan_crl_next_update_timestamp_seconds: steady(2 * DAY),
  'castellan_machines{state="enrolled"}': steady(300),
  'castellan_machines{state="overdue"}': steady(0),
  'castellan_machines{state="old-root"}': steady(100),
};
const FAULTS = {
  CastellanAbsent: { castellan_ready: '_x200' },
  CastellanCannotSign: { castellan_ready: steady(0) },
  CastellanStateLost: { 'castellan_problem{topic="continuity.fork"}': steady(1) },
  CastellanAccessPolicyNotInForce: { 'castellan_problem{topic="access /etc/castellan/policy"}': steady(1) },
  CastellanProblem: { 'castellan_problem{topic="issuer"}': steady(1) },
  CastellanSigningEndsSoon: { castellan_signing_seconds_left: steady(3600) },
  CastellanCaExpiresSoon: { 'castellan_ca_certificate_expiry_timestamp_seconds{role="root"}': steady(20 * DAY) },
  CastellanRotationOverdue: { 'castellan_rotation_phase{phase="stable"}': steady(0) },
  CastellanFailingRequests: { 'castellan_refusals_total{kind="unavailable"}': perMinute(20) },
  CastellanRefusingCallers: { 'castellan_refusals_total{kind="unauthenticated"}': perMinute(80) },
  CastellanCrlExpiresSoon: { castellan_crl_next_update_timestamp_seconds: steady(DAY / 4) },
  CastellanMachinesNotRenewing: { 'castellan_machines{state="overdue"}': steady(2) },
  CastellanMachinesExpired: { 'castellan_machines{state="expired"}': steady(1) },
  CastellanMachineCloned: { 'castellan_machines{state="cloned"}': steady(1) },
};

test('each alert fires for its own fault and no other, by promtool', async () => {
  expect(Object.keys(FAULTS)).toEqual(rules.map(({ alert }) => alert));
  const tests = [
    scenario(HEALTHY, []),
    ...Object.entries(FAULTS).map(([name, fault]) => scenario({ ...HEALTHY, ...fault }, [name])),
  ];
  expect(await testAlerts(tests)).toContain('SUCCESS');
});

test("the dashboard's queries parse, and they and the alerts name only metrics that are served", async () => {
  const asRules = {
    groups: [{ name: 'dashboard', rules: queries.map((expr, n) => ({ record: `panel:${n}`, expr })) }],
  };
  expect(
    await promtool(['check', 'rules', 'rules.yaml'], { cwd: scratch({ 'rules.yaml': stringify(asRules) }) }),
  ).toContain('SUCCESS');

  const served = await (await startEmbedded({ crl: { sign: true } })).text('/metrics');
  const names = [...queries, ...rules.map(({ expr }) => expr)].join(' ').match(/\b(castellan|citadel|process)_\w+/g);
  expect(names.filter((name) => !served.includes(`# TYPE ${name.replace(/_bucket$/, '')} `))).toEqual([]);
});

test('Chromium shows the status page, and its content policy blocks nothing on it', async () => {
  const ca = await startEmbedded();
  const { stdout, stderr } = await chromium(`http://${ca.httpAddress}/`, '--dump-dom', '--enable-logging=stderr');
  expect(stdout).toContain('<td>Signing root</td>');
  expect(stderr).not.toContain(':CONSOLE');
});
