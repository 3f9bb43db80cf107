import type { Svid } from '../../client/svid.js';
import { writeCertificates } from '../../pki/certificate.js';
import type { Log } from '../../runtime/log.js';
import type { Clock } from '../../runtime/time.js';
import { type Deferred, readDeferred, removeDeferred, writeDeferred } from './deferred.js';
import type { IdentityDirectory } from './directory.js';
import { CLOCK_TOLERANCE, describeClockFault, hasExpired, isNotYetValid } from './validity.js';

/** Decides which SVID goes into the files when the CA's clock and this machine's disagree. */
export interface Installer {
  /** Writes what the CA has just sent, and gives what the files then hold. Throws if they must stay as they are. */
  install(svid: Svid, pins?: readonly string[]): Promise<Svid>;
  /** Writes and gives an SVID that is on disk already, if by now it is a better one than `held`. */
  installFromDisk(held: Svid | undefined, log: Log): Promise<Svid | undefined>;
  /** The SVID that is waiting to become valid. */
  deferred(): Promise<Svid | undefined>;
}

/** The CA has signed, but by this machine's clock the certificate is not valid. */
export class NotInstalled extends Error {}

const startOf = ({ chain: [leaf] }: Svid): number => leaf.notBefore;
const midpointOf = ({ chain: [leaf] }: Svid): number => (leaf.notBefore + leaf.notAfter) / 2;
const sameRoots = (a: Svid, b: Svid): boolean => writeCertificates(a.roots) === writeCertificates(b.roots);

export function installerOf(out: IdentityDirectory, clock: Clock): Installer {
  const { directory } = out;
  const notInstalled = ({ chain: [leaf] }: Svid, more = ''): Error =>
    new NotInstalled(`${describeClockFault('the new certificate was not installed: it', leaf, clock())}${more}`);

  async function installDeferred({ svid, pins }: Deferred): Promise<Svid> {
    await out.write(svid, pins);
    await removeDeferred(directory);
    return svid;
  }

  /** The earliest is kept. If each took the place of the last, a machine whose clock stays behind would get none. */
  async function defer(fresh: Deferred): Promise<Svid> {
    const kept = await readDeferred(directory);
    const { svid, pins } = fresh;
    const keep = kept?.svid.id === svid.id && sameRoots(kept.svid, svid) && startOf(kept.svid) <= startOf(svid);
    if (!keep || hasExpired(kept.svid, clock())) await writeDeferred(directory, fresh);
    else if (!isNotYetValid(kept.svid, clock())) return installDeferred(kept);
    throw notInstalled(svid, pins.length > 0 ? '. The same join token can be used again with this directory' : '');
  }

  /** If it is our clock that is ahead, an SVID that seems to have expired is good, and the files must still be renewed. */
  async function isWorthInstallingExpired(svid: Svid): Promise<boolean> {
    const current = await out.read().catch(() => undefined);
    if (current?.id !== svid.id) return true;
    return hasExpired(current, clock()) && (startOf(svid) >= midpointOf(current) || !sameRoots(current, svid));
  }

  return {
    deferred: async () => (await readDeferred(directory))?.svid,
    async install(svid, pins = []) {
      if (isNotYetValid(svid, clock())) return defer({ svid, pins });
      if (hasExpired(svid, clock() - CLOCK_TOLERANCE) && !(await isWorthInstallingExpired(svid)))
        throw notInstalled(svid);
      // First, so that after a crash it cannot bring back older roots.
      await removeDeferred(directory);
      await out.write(svid, pins);
      return svid;
    },
    async installFromDisk(held, log) {
      const kept = await readDeferred(directory);
      const isNext = kept && (!held || (kept.svid.id === held.id && startOf(kept.svid) > startOf(held)));
      if (isNext && !isNotYetValid(kept.svid, clock())) return installDeferred(kept);
      // The CA refuses a certificate that is not valid yet, but still renews the one before it.
      const previous = held && isNotYetValid(held, clock()) ? await out.readPrevious(held) : undefined;
      if (!held || !previous || isNotYetValid(previous, clock())) return undefined;
      await writeDeferred(directory, { svid: held, pins: [] });
      await out.write(previous);
      log.warn(describeClockFault('went back to the previous certificate: the latest', held.chain[0], clock()));
      return previous;
    },
  };
}
