import type { Certificate } from '../pki/certificate.js';
import { formatTime } from '../runtime/time.js';

/** How an audit line names a certificate. */
export function auditedCertificate({ name, serial, fingerprint, notAfter }: Certificate) {
  return { subject: name, serial, sha256: fingerprint, notAfter: formatTime(notAfter) };
}
