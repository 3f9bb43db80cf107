import type { Svid } from '../../client/svid.js';
import type { Certificate } from '../../pki/certificate.js';
import { buildPath, rootOf } from '../../pki/path.js';
import type { Log } from '../../runtime/log.js';
import { formatTime } from '../../runtime/time.js';
import type { Obtained } from './enrolment.js';

const UNKNOWN_ROOT =
  'enrolled again, under a root that is new to this machine; unless the CA has had an emergency rotation, this is another CA';

/** Logs how the agent came by an SVID. Only the same identity from the same CA is called a renewal. */
export function logIdentity(log: Log, obtained: Obtained, previous: Svid | undefined, renewAt: number): void {
  const { svid, by } = obtained;
  const [{ serial, notAfter }] = svid.chain;
  const fields = { id: svid.id, serial, notAfter: formatTime(notAfter), renewAt: formatTime(renewAt) };
  if (!previous) log.info(fields, by === 'disk' ? 'resumed' : 'enrolled');
  else if (continues(previous, obtained)) log.info(fields, by === 'disk' ? 'resumed' : 'renewed');
  else {
    const [root, previousRoot] = [svid, previous].map((one) => issuingRootOf(one).fingerprint);
    const event = trusts(previous, svid) ? 'enrolled again' : UNKNOWN_ROOT;
    log.warn({ ...fields, root, previousId: previous.id, previousRoot }, event);
  }
}

/** A CA that took our certificate is the same CA, even if we have missed a whole rotation of its roots. */
function continues(previous: Svid, { svid, by }: Obtained): boolean {
  return svid.id === previous.id && (by === 'certificate' || (by !== 'join-token' && trusts(previous, svid)));
}

function trusts({ roots }: Svid, other: Svid): boolean {
  const { caId } = issuingRootOf(other);
  return roots.some((root) => root.caId === caId);
}

function issuingRootOf({ chain: [leaf, ...intermediates], roots }: Svid): Certificate {
  return rootOf(buildPath(leaf, { intermediates, roots, at: (leaf.notBefore + leaf.notAfter) / 2 }));
}
