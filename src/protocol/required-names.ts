import type { Names } from '../pki/name-constraints.js';
import { Refusal } from '../runtime/errors.js';
import { refusal } from './reasons.js';

// A machine with a join token does not know its own ID. Where an upstream copies names from the CSR, the refusal
// lists them, and Castellan's client asks again with those.

const REASON = 'csr_names_required';
const LIST = /must name exactly \[([^\]]+)\]/;

export function namesRequired({ uris, hosts }: Names): Refusal {
  const list = [...uris, ...hosts].join(' ');
  return refusal(REASON, `the CSR goes to an upstream CA, so it must name exactly [${list}]`);
}

/** The names that a refusal from {@link namesRequired} lists. */
export function requiredNamesOf(error: unknown): Names | undefined {
  const list = error instanceof Refusal && error.reason === REASON ? LIST.exec(error.message)?.[1] : undefined;
  const [id, ...hosts] = list?.split(' ') ?? [];
  return id === undefined ? undefined : { uris: [id], hosts };
}
