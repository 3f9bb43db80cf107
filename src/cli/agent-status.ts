import { identitiesOf } from '../agent/identity-settings.js';
import type { AgentSettings } from '../agent/settings.js';
import type { IdentityStatus } from '../agent/status.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import { report, table, when } from './output.js';

type Reported = IdentityStatus & { readonly name: string; readonly directory: string };

/** Shows each identity that has a directory, and throws unless all are in order. */
export async function showAgentStatus(settings: AgentSettings, options: { json?: boolean }): Promise<void> {
  const { readStatus } = await import('../agent/read-status.js');
  const statuses: Reported[] = [];
  for (const [name, { out }] of identitiesOf(settings))
    if (out) statuses.push({ name, directory: out, ...(await readStatus(out)) });
  if (statuses.length === 0)
    throw new UsageError(
      "name the agent's directory with --out, or its settings with --config; mounted files have none",
    );

  report(options, statuses, () => statuses.flatMap((status) => ['', ...describe(status, Date.now())]).slice(1));
  const failing = statuses.filter((status) => problemsOf(status).length > 0);
  if (failing.length > 0) throw new NeedsOperator(`not in order: ${failing.map(({ name }) => name).join(', ')}`);
}

function problemsOf({ notReadyReason, problems }: IdentityStatus): string[] {
  return [...(notReadyReason ? [notReadyReason] : []), ...Object.values(problems)];
}

function describe(status: Reported, now: number): string[] {
  const { name, directory, id, certificates, renewal } = status;
  const rows = [
    ['Identity', id ? `${name} (${id})` : name],
    ['Directory', directory],
    ...certificates.map(({ secret, notAfter }) => [
      secret === 'default' ? 'Expiry' : `Expiry of ${secret}`,
      when(notAfter, now),
    ]),
    ...(renewal?.last ? [['Last renewal', when(renewal.last, now)]] : []),
    ...(renewal?.next ? [['Next attempt', when(renewal.next, now)]] : []),
    ...(renewal ? [['Failures', `${renewal.failures} since the start`]] : []),
    ...problemsOf(status).map((problem) => ['Problem', problem]),
  ];
  return table(rows);
}
