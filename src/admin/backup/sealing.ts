import { createCipheriv, createDecipheriv, scryptSync } from 'node:crypto';
import { gunzipSync, gzipSync } from 'node:zlib';

/** Turns each part of a backup file into bytes and back. A part opens only at its own place in its own file. */
export interface Sealer {
  seal(index: number, part: unknown): Buffer;
  /** Throws if the bytes, the header or the passphrase differ in any way. */
  open(index: number, sealed: Buffer): unknown;
}

const SCRYPT = { N: 2 ** 16, r: 8, p: 2, maxmem: 128 * 1024 * 1024 };
const TAG_BYTES = 16;

/**
 * AES-256-GCM over gzipped JSON. The header is the salt, and holds random bytes, so every file has a key of its own
 * and the index can be the nonce. With an empty passphrase this hides nothing, but still shows damage.
 */
export function sealer(header: string, passphrase: string): Sealer {
  const key = scryptSync(passphrase.normalize('NFC'), header, 32, SCRYPT);
  function nonceOf(index: number): Buffer {
    const nonce = Buffer.alloc(12);
    nonce.writeUInt32BE(index, 8);
    return nonce;
  }
  return {
    seal(index, part) {
      const cipher = createCipheriv('aes-256-gcm', key, nonceOf(index));
      return Buffer.concat([cipher.update(gzipSync(JSON.stringify(part))), cipher.final(), cipher.getAuthTag()]);
    },
    open(index, sealed) {
      const decipher = createDecipheriv('aes-256-gcm', key, nonceOf(index), { authTagLength: TAG_BYTES });
      decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
      const packed = Buffer.concat([decipher.update(sealed.subarray(0, -TAG_BYTES)), decipher.final()]);
      return JSON.parse(gunzipSync(packed).toString());
    },
  };
}
