import type { Svid } from '../../client/svid.js';
import { UsageError } from '../../runtime/errors.js';
import type { Stop } from '../../runtime/repeat.js';
import { schedule } from '../../runtime/schedule.js';
import { formatTime, SECOND } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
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

export interface RenewalLoop {
  /** Looks for new roots now and, if the last attempt failed, makes the next without waiting. */
  reread(): void;
  readonly stop: Stop;
}

/** Enrols if need be, and from then on renews at about half life. */
export function keepEnrolled({ enrolment, resumed, publish, giveUp }: Renewal, context: AgentContext): RenewalLoop {
  const { clock, repeat, log, problems, signal } = context;
  let held = resumed;
  let failures = 0;
  let urgent = false;
  const noticed = new Set<string>();

  /** A new root from the operator may mean that ours is stolen. Each one brings a renewal forward, once. */
  async function noticeNewRoots(): Promise<void> {
    // Whatever keeps this from reading them is met, and reported, by the renewal.
    const roots = held ? await enrolment.newRoots(held).catch(() => []) : [];
    urgent ||= roots.some((caId) => !noticed.has(caId));
    for (const caId of roots) noticed.add(caId);
  }

  function announce(event: string, svid: Svid, delay: number): number {
    const [{ serial, notAfter }] = svid.chain;
    log.info({ id: svid.id, serial, notAfter: formatTime(notAfter), renewAt: formatTime(clock() + delay) }, event);
    return delay;
  }

  async function renew(): Promise<number> {
    urgent = false;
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

  // An expired certificate still gets us a new one, but is of no use to a workload.
  if (held && held.chain[0].notAfter > clock()) publish(held);
  const delay = held ? announce('resumed', held, timeToRenewalOnResume(held.chain[0], clock())) : 0;
  const stops = [schedule(context, delay, renew, () => urgent), repeat(2 * SECOND, noticeNewRoots)];
  return {
    reread() {
      urgent ||= failures > 0;
      void noticeNewRoots();
    },
    stop: async () => void (await Promise.all(stops.map((stop) => stop()))),
  };
}
