import { createBundle, type KeyCertBundle } from '../pki/bundle.js';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import { PkiError } from '../pki/error.js';
import { CLIENT_AUTH, CRL_SIGN, DIGITAL_SIGNATURE, KEY_CERT_SIGN, SERVER_AUTH } from '../pki/extensions.js';
import type { Names } from '../pki/name-constraints.js';
import { buildPath, earliestExpiry, type Path } from '../pki/path.js';
import type { Signer } from '../pki/signer.js';
import { formatDuration, formatTime, MINUTE } from '../runtime/time.js';
import { strayName, uncarriedName } from './names.js';

// Nothing that an upstream sends is used before it has passed here. Each function throws a PkiError to say why not.

/** How far an upstream's clock may be ahead of ours. */
const CLOCK_SKEW = MINUTE;

export interface Terms {
  readonly ttl: number;
  /** When the reply came. */
  readonly now: number;
  /** From the configuration. A root in the reply counts for nothing. */
  readonly anchors: readonly Certificate[];
}

/** Gives the path from the leaf to its root. */
export function verifyLeaf(reply: string, spki: Buffer, approved: Names, terms: Terms): Path {
  const [leaf, ...intermediates] = readCertificates(reply);
  const { keyUsage = DIGITAL_SIGNATURE, extendedKeyUsage = [SERVER_AUTH, CLIENT_AUTH] } = leaf;
  if (!leaf.spki.equals(spki)) throw new PkiError('it is for another key');
  if (leaf.isCa || keyUsage & (KEY_CERT_SIGN | CRL_SIGN)) throw new PkiError('it is a CA certificate');
  checkNoStrays(leaf, approved);
  const missing = uncarriedName(leaf, approved);
  if (missing) throw new PkiError(`it lacks the ${missing}`);
  if (!(keyUsage & DIGITAL_SIGNATURE && [SERVER_AUTH, CLIENT_AUTH].every((usage) => extendedKeyUsage.includes(usage))))
    throw new PkiError('its key usages must include digitalSignature, serverAuth and clientAuth');

  const path = buildPath(leaf, { intermediates, roots: terms.anchors, at: checkLifetime(leaf, terms) });
  // Its holder would plan to renew after the chain had died.
  if (earliestExpiry(path) < leaf.notAfter)
    throw new PkiError(`it outlives its chain, which expires at ${formatTime(earliestExpiry(path))}`);
  return path;
}

export function verifyCa(reply: string, signer: Signer, trustDomain: string, terms: Terms): KeyCertBundle {
  const [certificate, ...chain] = readCertificates(reply);
  checkNoStrays(certificate, { uris: [`spiffe://${trustDomain}`], hosts: [] });
  const now = checkLifetime(certificate, terms);
  return createBundle({ signer, certificate, chain, roots: terms.anchors, trustDomain, now });
}

function checkNoStrays(certificate: Certificate, approved: Names): void {
  const stray = certificate.hasOtherNames ? 'name of another form' : strayName(certificate, approved);
  if (stray) throw new PkiError(`it has a name that was not asked for: ${stray}`);
}

/** Gives the time at which to judge the path. */
function checkLifetime({ notBefore, notAfter }: Certificate, { ttl, now }: Terms): number {
  if (notAfter <= now) throw new PkiError(`it expired at ${formatTime(notAfter)}`);
  if (notBefore > now + CLOCK_SKEW) throw new PkiError(`it is not valid until ${formatTime(notBefore)}`);
  if (notAfter > now + ttl + CLOCK_SKEW)
    throw new PkiError(`it lasts ${formatDuration(notAfter - now)}, and ${formatDuration(ttl)} was asked for`);
  return Math.max(now, notBefore);
}
