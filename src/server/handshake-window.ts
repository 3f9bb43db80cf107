import type { Socket } from 'node:net';

export interface WindowLimits {
  /** How many handshakes may be under way. One source address may have half of them. */
  readonly size: number;
  /** How long one counts, so that clients that stall cannot keep others out. */
  readonly hold: number;
}

/** The handshakes that are under way. Each holds tens of kilobytes of TLS state. */
export interface HandshakeWindow {
  enter(socket: Socket): void;
  leave(socket: Socket): void;
  /** Stops counting those that have had their time. */
  expire(): void;
  isFull(): boolean;
  hasRoomFor(address: string): boolean;
}

export function handshakeWindow({ size, hold }: WindowLimits): HandshakeWindow {
  /** The oldest first. */
  const entries = new Map<Socket, { address: string; since: number }>();
  const counts = new Map<string, number>();
  const countOf = (address: string): number => counts.get(address) ?? 0;

  function leave(socket: Socket): void {
    const address = entries.get(socket)?.address;
    if (address === undefined) return;
    entries.delete(socket);
    if (countOf(address) > 1) counts.set(address, countOf(address) - 1);
    else counts.delete(address);
  }

  return {
    enter(socket) {
      const address = socket.remoteAddress ?? '';
      entries.set(socket, { address, since: performance.now() });
      counts.set(address, countOf(address) + 1);
    },
    leave,
    expire() {
      for (const [socket, { since }] of entries) {
        if (performance.now() - since < hold) return;
        leave(socket);
      }
    },
    isFull: () => entries.size >= size,
    hasRoomFor: (address) => countOf(address) < size / 2,
  };
}
