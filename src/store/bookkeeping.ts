import { TRANSFER_KIND } from './transfer-mark.js';

// Records about one store and the processes that use it. They are no part of the CA: a backup leaves them out, and a
// store that has nothing else can be restored into.

export const MARKER_KIND = 'ca-marker';
export const CLOCK_KIND = 'clock';
export const HOLDERS_KIND = 'holders';
export const ISSUER_NOTES_KIND = 'issuer-notes';
export const PROBLEM_NOTES_KIND = 'problem-notes';
export const MACHINE_NOTES_KIND = 'machine-notes';
export const LAST_GOOD_POLICY_KIND = 'last-good-policy';
export const ISSUER_KEYS_KIND = 'last-good-jwks';
export const PROBE_KIND = 'probe';

const KINDS = [
  TRANSFER_KIND,
  MARKER_KIND,
  CLOCK_KIND,
  HOLDERS_KIND,
  ISSUER_NOTES_KIND,
  PROBLEM_NOTES_KIND,
  MACHINE_NOTES_KIND,
  LAST_GOOD_POLICY_KIND,
  ISSUER_KEYS_KIND,
  PROBE_KIND,
];

export const isBookkeeping = (kind: string): boolean => KINDS.includes(kind);
