/** Castagnoli's polynomial, reflected. Node's `zlib.crc32` has the other one. */
const POLYNOMIAL = 0x82f63b78;

/** As in RFC 3720, appendix B.4. It is for inputs of a few hundred bytes, and so has no table. */
export function crc32c(data: Uint8Array): number {
  let crc = ~0;
  for (const byte of data) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
  }
  return ~crc >>> 0;
}
