import type { Certificate } from '../../pki/certificate.js';
import { formatTime, SECOND } from '../../runtime/time.js';

/** Certificates hold whole seconds, a reply takes time, and not every upstream backdates. */
export const CLOCK_TOLERANCE = 5 * SECOND;

/** Anything with a chain, leaf first. With an empty one it is neither early nor expired. */
interface Certified {
  readonly chain: readonly Certificate[];
}

export function isNotYetValid({ chain: [leaf] }: Certified, now: number): boolean {
  return leaf !== undefined && leaf.notBefore > now + CLOCK_TOLERANCE;
}

export function hasExpired({ chain: [leaf] }: Certified, now: number): boolean {
  return leaf !== undefined && leaf.notAfter <= now;
}

/** For a certificate that is not valid at `now`, though it was when the CA issued it. We cannot tell whose clock is wrong. */
export function describeClockFault(subject: string, { notBefore, notAfter }: Certificate, now: number): string {
  const [fault, theirs, ours] =
    now < notBefore
      ? [`is not valid until ${formatTime(notBefore)}`, 'ahead', 'behind']
      : [`expired at ${formatTime(notAfter)}`, 'behind', 'ahead'];
  return `${subject} ${fault}, and this machine's clock says ${formatTime(now)}: either the CA's clock was ${theirs} when it signed, or this machine's is ${ours}; set the one that is wrong`;
}
