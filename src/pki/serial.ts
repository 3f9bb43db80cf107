import { hash, randomBytes } from 'node:crypto';

/**
 * Seven octets, in hex, shared by a certificate and all that are renewed from it. Revoking by serial revokes the
 * lineage, and so reaches one machine and not the others that share its SPIFFE ID.
 */
export type Lineage = string;

// A serial is 20 octets, the most that RFC 5280 allows:
//
//   layout (1) | issue time in seconds (4) | lineage (7) | random (8)
//
// The first octet keeps the INTEGER positive and unpadded. The time makes the ledger's index grow at one end.
const LAYOUT = '43';
const LINEAGE_OCTETS = 7;
const SERIAL = new RegExp(`^${LAYOUT}[0-9a-f]{8}([0-9a-f]{14})[0-9a-f]{16}$`);

let pool = Buffer.alloc(0);
let used = 0;

/** Asks the system for randomness in bulk: a call costs far more than its bytes do. */
function randomHex(octets: number): string {
  if (used + octets > pool.length) [pool, used] = [randomBytes(4096), 0];
  used += octets;
  return pool.toString('hex', used - octets, used);
}

export function newLineage(): Lineage {
  return randomHex(LINEAGE_OCTETS);
}

/** The same lineage whenever the same machine presents itself, so that enrolling again does not undo a revocation. */
export function lineageFrom(...facts: readonly string[]): Lineage {
  return hash('sha256', JSON.stringify(facts)).slice(0, 2 * LINEAGE_OCTETS);
}

export function newSerial(now: number, lineage: Lineage): string {
  const seconds = (Math.floor(now / 1000) % 2 ** 32).toString(16).padStart(8, '0');
  return `${LAYOUT}${seconds}${lineage}${randomHex(8)}`;
}

/** A serial that some other CA chose starts a lineage of its own. */
export function lineageOfSerial(serial: string): Lineage {
  return SERIAL.exec(serial)?.[1] ?? lineageFrom('serial', serial);
}

/** To the second. Undefined for a serial that some other CA chose. */
export function issueTimeOfSerial(serial: string): number | undefined {
  return SERIAL.test(serial) ? Number.parseInt(serial.slice(2, 10), 16) * 1000 : undefined;
}

/** RFC 5280 allows 20, but some CAs go over. */
export const MAX_SERIAL_OCTETS = 32;

/** A serial as tools print it (either case, colons, `0x`, `serial=`) in the form used here: lower-case hex octets. */
export function parseSerial(text: string): string {
  const digits = text.toLowerCase().replace(/^\s*(serial=|0x)|[\s:]/g, '');
  if (!/^[0-9a-f]+$/.test(digits) || digits.length > 2 * MAX_SERIAL_OCTETS) {
    throw new Error(`${JSON.stringify(text)} is not a serial number in hex`);
  }
  const shortest = BigInt(`0x${digits}`).toString(16);
  return shortest.length % 2 === 0 ? shortest : `0${shortest}`;
}
