import type { Svid } from '../client/svid.js';
import { UsageError } from '../common/errors.js';
import type { Stop } from '../common/repeat.js';
import { schedule } from '../common/schedule.js';
import { formatTime } from '../common/time.js';
import type { AgentContext } from './context.js';
import type { Enrolment } from './enrolment.js';
import { isFinal } from './failover.js';
import { backoff, timeToRenewal, timeToRenewalOnResume } from './timing.js';

export interface Renewal {
  readonly enrolment: Enrolment;
  /** What was found on disk. */
  readonly resumed?: Svid;
  publish(svid: Svid): void;
  /** Called if the first enrolment is refused for good. A machine that has been enrolled never gives up. */
  giveUp(error: unknown): void;
}

/** Enrols if need be, and from then on renews at about half life. */
export function keepEnrolled({ enrolment, resumed, publish, giveUp }: Renewal, context: AgentContext): Stop {
  const { clock, log, problems, signal } = context;
  let held = resumed;
  let failures = 0;

  function announce(event: string, svid: Svid, delay: number): number {
    const [{ serial, notAfter }] = svid.chain;
    log.info({ id: svid.id, serial, notAfter: formatTime(notAfter), renewAt: formatTime(clock() + delay) }, event);
    return delay;
  }

  async function renew(): Promise<number> {
    try {
      const event = held ? 'renewed' : 'enrolled';
      held = await (held ? enrolment.renew(held) : enrolment.enrol());
      failures = 0;
      problems.clear('renewal');
      publish(held);
      return announce(event, held, timeToRenewal(held.chain[0], clock()));
    } catch (error) {
      if (!held && (isFinal(error) || error instanceof UsageError)) {
        giveUp(error);
        return Infinity;
      }
      if (!signal.aborted) problems.report('renewal', error);
      return backoff(++failures, held?.chain[0]);
    }
  }

  if (!held) return schedule(clock, 0, renew);
  // An expired certificate still gets us a new one, but is of no use to a workload.
  if (held.chain[0].notAfter > clock()) publish(held);
  return schedule(clock, announce('resumed', held, timeToRenewalOnResume(held.chain[0], clock())), renew);
}
