import type { Svid } from '../../client/svid.js';
import { explain, UsageError } from '../../runtime/errors.js';
import type { Stop } from '../../runtime/repeat.js';
import { schedule } from '../../runtime/schedule.js';
import { SECOND } from '../../runtime/time.js';
import type { AgentContext } from '../context.js';
import type { Enrolment, Obtained } from './enrolment.js';
import { isPermanent } from './failover.js';
import { type Installer, NotInstalled } from './install.js';
import { logIdentity } from './log-identity.js';
import { retryDelay, timeToRenewal, timeToRenewalOnResume } from './timing.js';
import { CLOCK_TOLERANCE, describeClockFault, hasExpired, isNotYetValid } from './validity.js';

export interface Renewal {
  readonly enrolment: Enrolment;
  readonly installer: Installer;
  /** What was found on disk. */
  readonly resumed?: Svid;
  publish(svid: Svid): void;
  /** Called if the first enrolment is refused for good. A machine that has been enrolled never gives up. */
  onRefused(error: unknown): void;
}

export interface RenewalProgress {
  /** When the certificate was obtained. For one that was found on disk, when it became valid. */
  last?: number;
  /** When the next attempt is due. */
  next?: number;
  /** Since the start. */
  failures: number;
}

export interface RenewalLoop {
  progress(): Readonly<RenewalProgress>;
  /** Looks for new roots now and, if the last attempt failed, makes the next without waiting. */
  reread(): void;
  readonly stop: Stop;
}

/** Enrols if need be, and from then on renews at about half life. */
export function keepEnrolled(renewal: Renewal, context: AgentContext): RenewalLoop {
  const { enrolment, installer, resumed, publish, onRefused } = renewal;
  const { clock, repeat, log, problems, signal } = context;
  let held: Svid | undefined;
  let failures = 0;
  let urgent = false;
  const progress: RenewalProgress = { failures: 0 };
  const seenRoots = new Set<string>();

  /** A new root from the operator may mean that ours is stolen. Each one brings a renewal forward, once. */
  async function checkForNewRoots(): Promise<void> {
    // Whatever keeps this from reading them is met, and reported, by the renewal.
    const roots = held ? await enrolment.newRoots(held).catch(() => []) : [];
    urgent ||= roots.some((caId) => !seenRoots.has(caId));
    for (const caId of roots) seenRoots.add(caId);
  }

  /** Gives the time until the next attempt. */
  function adopt(obtained: Obtained, previous?: Svid): number {
    const { svid, by } = obtained;
    const [leaf] = svid.chain;
    const now = clock();
    held = svid;
    progress.last = by === 'disk' ? leaf.notBefore : now;
    publish(svid);
    const expiredOnArrival = by !== 'disk' && hasExpired(svid, now - CLOCK_TOLERANCE);
    failures = expiredOnArrival ? failures + 1 : 0;
    if (expiredOnArrival) problems.report('renewal', describeClockFault('the new certificate', leaf, now));
    const due = by === 'disk' ? timeToRenewalOnResume(leaf, now) : timeToRenewal(leaf, now);
    const delay = expiredOnArrival ? retryDelay(failures, leaf) : due;
    logIdentity(log, obtained, previous, now + delay);
    return delay;
  }

  async function obtain(): Promise<Obtained> {
    const svid = await installer.installFromDisk(held, log);
    if (svid) return { svid, by: 'disk' };
    return held ? enrolment.renew(held) : enrolment.enrol();
  }

  async function renew(): Promise<number> {
    urgent = false;
    try {
      const delay = adopt(await obtain(), held);
      if (failures === 0) problems.clear('renewal');
      return delay;
    } catch (error) {
      const early = [held, await installer.deferred()].find((svid) => svid && isNotYetValid(svid, clock()));
      if (!held && !early && (isPermanent(error) || error instanceof UsageError)) {
        failures++;
        problems.report('renewal', error);
        onRefused(error);
        return Infinity;
      }
      const clocks =
        early &&
        !(error instanceof NotInstalled) &&
        describeClockFault('the latest certificate', early.chain[0], clock());
      if (!signal.aborted) problems.report('renewal', clocks ? `${explain(error)}. Also, ${clocks}` : error);
      return retryDelay(++failures, held?.chain[0]);
    }
  }

  async function attempt(): Promise<number> {
    const delay = await renew();
    if (failures > 0) progress.failures++;
    progress.next = clock() + delay;
    return delay;
  }

  const delay = resumed ? adopt({ svid: resumed, by: 'disk' }) : 0;
  progress.next = clock() + delay;
  const stops = [schedule(context, delay, attempt, () => urgent), repeat(2 * SECOND, checkForNewRoots)];
  return {
    progress: () => progress,
    reread() {
      urgent ||= failures > 0;
      void checkForNewRoots();
    },
    stop: async () => void (await Promise.all(stops.map((stop) => stop()))),
  };
}
