import { chainOf } from '../ca/chain.js';
import { refuseOldRecord, requireRecord } from '../ca/continuity/creation.js';
import { issuerAtStart } from '../ca/issuers/issuers.js';
import { issuerNotes, problemNotes } from '../ca/replica-notes.js';
import { trustOf } from '../ca/trust.js';
import { type Finding, runCheck } from '../runtime/health.js';
import { formatTime } from '../runtime/time.js';
import { summarise } from './certificate-summary.js';
import type { AdminContext } from './context.js';
import { healthChecks } from './health.js';

const NOT_TRIED = 'not tried, since an upstream would have to sign; `castellan check` does try';

/** The CA as the store has it, with the health checks run here and the problems that running replicas report. */
export async function caStatus(context: AdminContext) {
  const record = await requireRecord(context);
  const { trustDomain, phase, epoch, current, horizon } = record;
  const { roots } = trustOf(record, context.clock());
  const chain = await chainOf(context, current).catch(() => []);
  async function issuer() {
    const found = context.runningIssuer ? context.runningIssuer() : (await issuerAtStart(context, record)).issuer;
    if (!found) throw new Error('the server has no issuer');
    return found.signers.length > 0 ? found : NOT_TRIED;
  }

  const latest = () => refuseOldRecord(context).then(() => `${context.config.store.type}: the CA is ${phase}`);
  const checks: Finding[] = [];
  for (const check of [{ name: 'store', run: latest }, ...healthChecks(context, { record: () => record, issuer })]) {
    checks.push(await runCheck(check));
  }
  const issuers = (await issuerNotes.read(context)).sort((a, b) => a.signsUntil - b.signsUntil);
  const problems = [
    ...checks.flatMap(({ result, detail }) => (result === 'ok' ? [] : detail)),
    ...issuers.flatMap(({ host, problem }) => (problem ? `${host}: ${problem}` : [])),
    ...(await problemNotes.read(context)).flatMap(({ host, problems }) =>
      Object.values(problems).map((problem) => `${host}: ${problem}`),
    ),
  ];
  return {
    trustDomain,
    mode: current.mode,
    phase,
    epoch,
    key: current.held?.key,
    store: context.config.store.type,
    intermediates: chain.filter((ca) => !roots.some((root) => root.caId === ca.caId)).map(summarise),
    roots: roots.map(summarise),
    horizon: horizon > 0 ? formatTime(horizon) : undefined,
    issuers: issuers.map(({ host, signsUntil }) => ({ host, signsUntil: formatTime(signsUntil) })),
    checks,
    problems: [...new Set(problems)],
  };
}
