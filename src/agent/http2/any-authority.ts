import type { Socket } from 'node:net';
import { Duplex, Transform } from 'node:stream';
import { authorityReplacer } from './hpack-authority.js';

// Over a Unix socket, grpc-java sends the socket's path as :authority. Node's HTTP/2 resets a stream whose :authority
// is not a host, before any handler sees it, and has no setting for that. The header means nothing here, so it is
// replaced on the way in. Section numbers are those of RFC 9113.

const PREFACE_BYTES = 24;
const FRAME_HEADER_BYTES = 9;
const PRIORITY_BYTES = 5;
/** The default of SETTINGS_MAX_FRAME_SIZE, which the server does not raise. */
const MAX_PAYLOAD_BYTES = 16_384;
/** Of all the frames of one header block, their own headers too. */
const MAX_BLOCK_BYTES = 64 * 1024;
const TYPE = { headers: 0x1, continuation: 0x9 };
const FLAG = { endHeaders: 0x4, padded: 0x8, priority: 0x20 };

interface Frame {
  readonly type: number;
  readonly flags: number;
  readonly stream: number;
  readonly payload: Buffer;
}

/** `socket`, as an HTTP/2 server should read it. Input that breaks the framing ends it, after a call of `onFault`. */
export function withAnyAuthority(socket: Socket, onFault: (error: Error) => void): Duplex {
  const rewrite = requestRewriter();
  const readable = new Transform({
    transform(chunk: Buffer, _encoding, done) {
      try {
        done(null, rewrite(chunk));
      } catch (error) {
        onFault(error as Error);
        socket.destroy();
      }
    },
  });
  const connection = Duplex.from({ readable: socket.pipe(readable), writable: socket });
  socket.on('close', () => connection.destroy());
  // A client that goes away is no fault, and the server learns of it from the close.
  return connection.on('error', () => {});
}

/** Gives a function from the bytes that a client sends, cut anywhere, to those to pass on. */
export function requestRewriter(): (chunk: Buffer) => Buffer {
  const replaceAuthority = authorityReplacer();
  let prefaceLeft = PREFACE_BYTES;
  let unread = Buffer.alloc(0);
  let block: Frame[] = [];
  let blockBytes = 0;

  function rewrite(bytes: Buffer): Buffer[] {
    const frame = readFrame(bytes);
    const [first = frame] = block;
    if (block.length === 0 && frame.type !== TYPE.headers) return [bytes];
    if (block.length > 0 && (frame.type !== TYPE.continuation || frame.stream !== first.stream))
      throw new Error('another frame interrupts a header block');
    blockBytes += bytes.length;
    if (blockBytes > MAX_BLOCK_BYTES) throw new Error(`a header block is larger than ${MAX_BLOCK_BYTES} bytes`);
    block.push(frame);
    if (!(frame.flags & FLAG.endHeaders)) return [];

    const { priority, fragment } = readHeaders(first);
    const fields = Buffer.concat([fragment, ...block.slice(1).map(({ payload }) => payload)]);
    [block, blockBytes] = [[], 0];
    return writeHeaders({ ...first, payload: Buffer.concat([priority, replaceAuthority(fields)]) });
  }

  return (chunk) => {
    const preface = chunk.subarray(0, prefaceLeft);
    prefaceLeft -= preface.length;
    unread = Buffer.concat([unread, chunk.subarray(preface.length)]);
    const output = [preface];
    while (unread.length >= FRAME_HEADER_BYTES) {
      const length = unread.readUIntBE(0, 3);
      if (length > MAX_PAYLOAD_BYTES) throw new Error('it is not HTTP/2, or a frame is larger than the server allows');
      const end = FRAME_HEADER_BYTES + length;
      if (unread.length < end) break;
      output.push(...rewrite(unread.subarray(0, end)));
      unread = unread.subarray(end);
    }
    return Buffer.concat(output);
  };
}

function readFrame(bytes: Buffer): Frame {
  return {
    type: bytes.readUInt8(3),
    flags: bytes.readUInt8(4),
    stream: bytes.readUInt32BE(5) & 0x7fffffff,
    payload: bytes.subarray(FRAME_HEADER_BYTES),
  };
}

/** A HEADERS frame's payload, without its padding (6.2). */
function readHeaders({ flags, payload }: Frame): { priority: Buffer; fragment: Buffer } {
  const start = flags & FLAG.padded ? 1 : 0;
  const fragmentStart = start + (flags & FLAG.priority ? PRIORITY_BYTES : 0);
  const end = payload.length - (flags & FLAG.padded ? (payload[0] ?? 0) : 0);
  if (end < fragmentStart) throw new Error('a HEADERS frame is shorter than its padding and priority');
  return { priority: payload.subarray(start, fragmentStart), fragment: payload.subarray(fragmentStart, end) };
}

/** A HEADERS frame, and as many CONTINUATION frames as its payload needs. */
function writeHeaders({ flags, stream, payload }: Frame): Buffer[] {
  const count = Math.max(1, Math.ceil(payload.length / MAX_PAYLOAD_BYTES));
  return Array.from({ length: count }, (_, index) => {
    const part = payload.subarray(index * MAX_PAYLOAD_BYTES, (index + 1) * MAX_PAYLOAD_BYTES);
    const kept = index === 0 ? flags & ~(FLAG.padded | FLAG.endHeaders) : 0;
    const header = Buffer.alloc(FRAME_HEADER_BYTES);
    header.writeUIntBE(part.length, 0, 3);
    header.writeUInt8(index === 0 ? TYPE.headers : TYPE.continuation, 3);
    header.writeUInt8(index === count - 1 ? kept | FLAG.endHeaders : kept, 4);
    header.writeUInt32BE(stream, 5);
    return Buffer.concat([header, part]);
  });
}
