import type { Certificate } from '../../pki/certificate.js';
import { DAY, formatDuration, formatTime } from '../../runtime/time.js';
import { type AuthorityRecord, anchorsOf, expiryOf } from '../record.js';
import { endOfWait, type Timing } from '../transitions.js';

export type Step = 'start' | 'switch' | 'finish';

export interface PlanInputs extends Timing {
  readonly maxTtl: number;
  /** Start when the root is this old. */
  readonly maxAge?: number;
  /** Start when the root has this little life left. */
  readonly lifeLeft?: number;
  /** Whether there is anything to rotate to: we make our own roots, or new material has been named. */
  readonly canStart: boolean;
  /** When the last open join token expires that could not reach the CA once it has switched. */
  readonly tokensUntil: number;
  /** Those between the root and the leaves, which only a person or another program can renew. */
  readonly intermediates?: readonly Pick<Certificate, 'name' | 'notBefore' | 'notAfter'>[];
}

export interface Plan {
  readonly step: Step;
  /** Infinity if the step waits for a person. */
  readonly dueAt: number;
  readonly why: string;
  /** Set if the root will have expired before a rotation could finish, or an intermediate is due for renewal. */
  readonly alarm?: string;
}

/** What comes next, when, and why. It is pure, so the command, the server and the tests all reach the same answer. */
export function plan(record: AuthorityRecord, inputs: PlanInputs): Plan {
  const { phase, waitUntil } = record;
  const { tokensUntil } = inputs;
  const alarm = rootAlarm(record, inputs) ?? intermediateAlarm(record, inputs);
  switch (phase) {
    case 'stable':
      return { step: 'start', ...schedule(record, inputs), alarm };
    case 'publishing':
      return tokensUntil > waitUntil
        ? { step: 'switch', dueAt: tokensUntil, why: 'an open join token knows only the old root until then', alarm }
        : {
            step: 'switch',
            dueAt: waitUntil,
            why: 'by then every certificate that came without the new root has expired',
            alarm,
          };
    case 'retiring':
      return {
        step: 'finish',
        dueAt: waitUntil,
        why: 'by then every certificate under the outgoing root has expired',
        alarm,
      };
  }
}

/** The longest that a phase lasts while leaves are being issued. */
function phaseLength({ maxTtl, minWait, clockSkew }: PlanInputs): number {
  return Math.max(minWait, 1.1 * maxTtl + clockSkew);
}

function schedule(record: AuthorityRecord, inputs: PlanInputs): Pick<Plan, 'dueAt' | 'why'> {
  if (!inputs.canStart)
    return { dueAt: Infinity, why: 'there is no new root to move to; name one under authority.next' };
  const { maxAge = Infinity } = inputs;
  const rotationLength = 2 * phaseLength(inputs);
  const expiry = expiryOf(record.current);
  const notBefore = Math.max(...anchorsOf(record.current).map((root) => root.notBefore));
  // A root of our own is backdated, which must not count as age.
  const madeAt = Math.max(notBefore, record.current.madeAt ?? 0);
  const lifetime = expiry - madeAt;
  const { lifeLeft = Math.min(Math.max(lifetime / 5, 2 * rotationLength), lifetime / 2) } = inputs;

  const triggers = [
    { dueAt: expiry - lifeLeft, why: `the root then has ${formatDuration(lifeLeft)} left` },
    { dueAt: madeAt + maxAge, why: `the root is then ${formatDuration(maxAge)} old` },
  ];
  const earliest = triggers.reduce((a, b) => (b.dueAt < a.dueAt ? b : a));
  const resumeAt = (record.abortedAt ?? -Infinity) + rotationLength;
  return resumeAt > earliest.dueAt ? { dueAt: resumeAt, why: 'the schedule pauses after an abort' } : earliest;
}

function rootAlarm(record: AuthorityRecord, inputs: PlanInputs): string | undefined {
  const { now, tokensUntil } = inputs;
  const expiry = expiryOf(record.current);
  if (expiry <= now) return `the root expired at ${formatTime(expiry)}; replace it with \`castellan rotate emergency\``;
  if (record.phase === 'retiring') return undefined;
  const switchAt = record.phase === 'stable' ? endOfWait(record, inputs) : Math.max(now, record.waitUntil);
  const finishAt = Math.max(switchAt, tokensUntil) + phaseLength(inputs);
  if (finishAt <= expiry) return undefined;
  const remedy =
    tokensUntil > switchAt
      ? 'end the open join tokens that know only that root with `castellan token revoke`'
      : 'lower certificates.maxTtl and rotation.minWait';
  return `the root expires at ${formatTime(expiry)}, but a rotation could not finish before ${formatTime(finishAt)}; ${remedy}, or use \`castellan rotate emergency\``;
}

const LONGEST_NOTICE = 90 * DAY;
/** A person has to take a CSR to an offline root. */
const LEAST_NOTICE_BY_HAND = 30 * DAY;

/** cert-manager renews with a third of the life left, so at a fifth it has failed to. */
function intermediateAlarm({ phase, current, waitUntil }: AuthorityRecord, inputs: PlanInputs): string | undefined {
  const { now, intermediates = [] } = inputs;
  const least = Math.max(2 * phaseLength(inputs), current.held ? LEAST_NOTICE_BY_HAND : 0);
  const due = intermediates.find(({ notBefore, notAfter }) => {
    const replacedInTime = phase === 'publishing' && Math.max(now, waitUntil) + phaseLength(inputs) < notAfter;
    return !replacedInTime && notAfter - now <= Math.max(least, Math.min(LONGEST_NOTICE, (notAfter - notBefore) / 5));
  });
  if (!due) return undefined;
  const remedy = current.held ? 'with `castellan intermediate csr` and `install`' : 'in the CA directory';
  return `the intermediate "${due.name}" ${due.notAfter <= now ? 'expired' : 'expires'} at ${formatTime(due.notAfter)}; renew it ${remedy}`;
}
