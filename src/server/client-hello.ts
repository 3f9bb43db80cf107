import type { Socket } from 'node:net';
import type { HandshakeFailure } from './failed-handshakes.js';

export interface HelloListener {
  /** The first TLS record has come. `rewind` stops the reading, and puts back what was read. */
  onHello(rewind: () => void): void;
  /** The client sent something, and will get no handshake. */
  onFailure(reason: HandshakeFailure): void;
}

// RFC 8446, 5.1: a record is its type, two octets of version, two of length, and up to 16 KiB.
const HANDSHAKE_RECORD = 0x16;
const HEADER_LENGTH = 5;
const MAX_RECORD = HEADER_LENGTH + 2 ** 14;

/** Reads ahead of TLS, and goes on after the hello, since that is how a hang-up is seen. */
export function readClientHello(socket: Socket, timeout: number, { onHello, onFailure }: HelloListener): void {
  let received: Buffer | undefined;
  let complete = false;
  const timer = setTimeout(fail, timeout, 'timeout');
  const onHangUp = (): void => fail(complete ? 'queued' : 'abandoned');

  function fail(reason: HandshakeFailure): void {
    // One that only connects is a probe.
    if (received) onFailure(reason);
    socket.destroy();
  }

  function onData(chunk: Buffer): void {
    received = received ? Buffer.concat([received, chunk]) : chunk;
    if (received.length > MAX_RECORD) socket.pause();
    const length = HEADER_LENGTH + (received.length < HEADER_LENGTH ? 0 : received.readUInt16BE(3));
    if (received[0] !== HANDSHAKE_RECORD || length > MAX_RECORD) fail('protocol');
    else if (!complete && received.length >= length) {
      complete = true;
      clearTimeout(timer);
      onHello(rewind);
    }
  }

  function rewind(): void {
    socket.off('data', onData).off('end', onHangUp).pause().unshift(received);
    received = undefined;
  }

  socket.on('data', onData).on('end', onHangUp).on('error', onHangUp);
  socket.on('close', () => clearTimeout(timer)).resume();
}
