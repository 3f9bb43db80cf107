import { backoff } from '../../runtime/backoff.js';
import { MINUTE, SECOND } from '../../runtime/time.js';

interface Validity {
  readonly notBefore: number;
  readonly notAfter: number;
}

/** Between 45% and 55% of `duration`, so that machines that started together drift apart. */
const aboutHalf = (duration: number): number => duration * (0.45 + 0.1 * Math.random());

/** How long to keep a certificate that has just come. Our clock may be wrong, and the certificate backdated. */
export function timeToRenewal({ notBefore, notAfter }: Validity, now: number): number {
  const lifetime = notAfter - notBefore;
  return aboutHalf(now < notAfter ? Math.min(notAfter - now, lifetime) : lifetime);
}

/** The same for one that was found on disk. If it seems not to be valid yet, our clock cannot tell its age. */
export function timeToRenewalOnResume({ notBefore, notAfter }: Validity, now: number): number {
  return now < notBefore ? 0 : Math.max(0, notBefore + aboutHalf(notAfter - notBefore) - now);
}

/** Doubles with each failure, up to a minute or a tenth of the certificate's lifetime, less up to half at random. */
export function retryDelay(failures: number, held?: Validity): number {
  const longest = held ? Math.max(SECOND / 2, (held.notAfter - held.notBefore) / 10) : Infinity;
  return backoff(failures, SECOND / 2, Math.min(longest, MINUTE));
}
