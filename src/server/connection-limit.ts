import type { Socket } from 'node:net';
import { SECOND } from '../runtime/time.js';

export interface Connections {
  /** Keeps count of a new connection. If that is one too many, it ends either this one or another. */
  admit(socket: Socket): void;
  destroyAll(): void;
}

/** Enough for a handshake and a request. */
const FAIR_CHANCE = 5 * SECOND;

/**
 * Refusing every newcomer at the limit would let connections that do nothing block all others. So the oldest connection
 * of the address that has the most gives way, unless it is young and that address has no more than the newcomer's.
 */
export function connectionLimit(limit: number, now: () => number = () => performance.now()): Connections {
  /** When each connection came, the oldest first. */
  const byAddress = new Map<string, Map<Socket, number>>();
  let count = 0;

  function forget(address: string, socket: Socket): void {
    const held = byAddress.get(address);
    if (held?.delete(socket)) count--;
    if (held?.size === 0) byAddress.delete(address);
  }

  function makeRoom(newcomer: string): boolean {
    let [address, most] = [newcomer, 0];
    for (const [other, { size }] of byAddress) if (size > most) [address, most] = [other, size];
    for (const [oldest, since] of byAddress.get(address) ?? []) {
      if (now() - since < FAIR_CHANCE && most <= (byAddress.get(newcomer)?.size ?? 0) + 1) return false;
      forget(address, oldest);
      oldest.destroy();
      break;
    }
    return true;
  }

  return {
    admit(socket) {
      const address = socket.remoteAddress;
      if (address === undefined || (count >= limit && !makeRoom(address))) return void socket.destroy();
      byAddress.set(address, (byAddress.get(address) ?? new Map<Socket, number>()).set(socket, now()));
      count++;
      socket.on('close', () => forget(address, socket));
    },
    destroyAll() {
      for (const held of byAddress.values()) for (const socket of held.keys()) socket.destroy();
    },
  };
}
