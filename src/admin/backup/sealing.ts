import { type CipherGCM, createCipheriv, createDecipheriv, type DecipherGCM, scryptSync } from 'node:crypto';
import { Readable, type Transform } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { constants, createGunzip, createGzip, gunzipSync, gzipSync } from 'node:zlib';

/** Turns each part of a backup file into bytes and back. A part opens only at its own place in its own file. */
export interface Sealer {
  seal(index: number, part: unknown): Buffer;
  /** Throws if the bytes, the header or the passphrase differ in any way. */
  open(index: number, sealed: Buffer): unknown;
  /** As `seal`, for a part whose JSON is too long to hold. */
  sealStream(index: number, json: AsyncIterable<string>): AsyncIterable<Buffer>;
  /** Whether the part would open. It keeps none of the plaintext. */
  isAuthentic(index: number, sealed: AsyncIterable<Buffer> | Buffer[]): Promise<boolean>;
  /** As `open`, but it can throw only at the end, where the tag is. Ask `isAuthentic` first, and read to the end. */
  openStream(index: number, sealed: AsyncIterable<Buffer>): AsyncGenerator<string>;
}

const SCRYPT = { N: 2 ** 16, r: 8, p: 2, maxmem: 128 * 1024 * 1024 };
const TAG_BYTES = 16;
/** Most of a backup is hashes and serials, which a higher level takes twice as long over and hardly shortens. */
const ZLIB = { level: constants.Z_BEST_SPEED, chunkSize: 64 * 1024 };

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
  const cipherOf = (index: number): CipherGCM => createCipheriv('aes-256-gcm', key, nonceOf(index));
  const decipherOf = (index: number): DecipherGCM =>
    createDecipheriv('aes-256-gcm', key, nonceOf(index), { authTagLength: TAG_BYTES });

  /** Ends by saying whether the tag was right. */
  async function* decrypt(index: number, sealed: AsyncIterable<Buffer> | Buffer[]): AsyncGenerator<Buffer, boolean> {
    const decipher = decipherOf(index);
    let tail = Buffer.alloc(0);
    for await (const chunk of sealed) {
      const bytes = Buffer.concat([tail, chunk]);
      tail = bytes.subarray(-TAG_BYTES);
      yield decipher.update(bytes.subarray(0, -TAG_BYTES));
    }
    try {
      decipher.setAuthTag(tail).final();
      return true;
    } catch {
      return false;
    }
  }

  return {
    seal(index, part) {
      const cipher = cipherOf(index);
      return Buffer.concat([cipher.update(gzipSync(JSON.stringify(part), ZLIB)), cipher.final(), cipher.getAuthTag()]);
    },
    open(index, sealed) {
      const decipher = decipherOf(index).setAuthTag(sealed.subarray(-TAG_BYTES));
      const packed = Buffer.concat([decipher.update(sealed.subarray(0, -TAG_BYTES)), decipher.final()]);
      return JSON.parse(gunzipSync(packed, ZLIB).toString());
    },
    async *sealStream(index, json) {
      const cipher = cipherOf(index);
      for await (const packed of through<Buffer>(json, createGzip(ZLIB))) yield cipher.update(packed);
      yield Buffer.concat([cipher.final(), cipher.getAuthTag()]);
    },
    async isAuthentic(index, sealed) {
      const plaintext = decrypt(index, sealed);
      for (;;) {
        const { done, value } = await plaintext.next();
        if (done) return value;
      }
    },
    openStream(index, sealed) {
      async function* packed(): AsyncGenerator<Buffer> {
        if (!(yield* decrypt(index, sealed))) throw new Error('the file changed while it was being read');
      }
      return through<string>(packed(), createGunzip(ZLIB).setEncoding('utf8'));
    },
  };
}

/** Ends only once `source` has, even if zlib has found the end of its data sooner. */
async function* through<T>(source: AsyncIterable<Buffer | string>, zlib: Transform): AsyncGenerator<T> {
  const piped = pipeline(Readable.from(source, { objectMode: false }), zlib);
  // Until the last line, the iteration reports its failures.
  piped.catch(() => {});
  yield* zlib;
  await piped;
}
