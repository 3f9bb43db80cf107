import { auditedCertificate } from '../../audit/certificate.js';
import type { AuditEvent } from '../../audit/log.js';
import { type AuthorityRecord, anchorsOf } from '../record.js';

/** The audit line of a step that led to `record`. */
export function rotationEvent(step: string, { phase, epoch, current, other }: AuthorityRecord): AuditEvent {
  const [signing, others] = [anchorsOf(current), other ? anchorsOf(other) : []];
  return {
    audit: 'rotation',
    step,
    phase,
    epoch,
    signing: signing.map(auditedCertificate),
    other: others.map(auditedCertificate),
  };
}
