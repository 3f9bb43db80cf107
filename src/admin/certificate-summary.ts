import type { Certificate } from '../pki/certificate.js';
import { describeKey } from '../pki/signer.js';
import { formatTime } from '../runtime/time.js';

export type CertificateSummary = ReturnType<typeof summarise>;

export function summarise({ name, serial, fingerprint, publicKey, notBefore, notAfter }: Certificate) {
  const validity = { notBefore: formatTime(notBefore), notAfter: formatTime(notAfter) };
  return { subject: name, serial, sha256: fingerprint, keyType: describeKey(publicKey), ...validity };
}
