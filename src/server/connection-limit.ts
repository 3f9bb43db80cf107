import type { Socket } from 'node:net';
import { type LinkedList, linkedList } from '../runtime/linked-list.js';
import { SECOND } from '../runtime/time.js';

export interface Connections {
  /** Keeps count of a new connection. If that is one too many, it ends either this one or another. */
  admit(socket: Socket): void;
  destroyAll(): void;
}

export interface ConnectionLimitOptions {
  /** For how long a connection is young. By default, enough for a handshake and a request under load. */
  readonly gracePeriod?: number;
  now?(): number;
}

/** The connections of one address, the oldest first. */
interface Source {
  readonly address: string;
  readonly connections: LinkedList<{ socket: Socket; since: number }>;
  unrank?(): void;
}

/**
 * Refusing every newcomer at the limit would let connections that do nothing block all others. So the oldest connection
 * of the address that has the most gives way, unless it is young and that address has no more than the newcomer's.
 */
export function connectionLimit(limit: number, options: ConnectionLimitOptions = {}): Connections {
  const { gracePeriod = 5 * SECOND, now = () => performance.now() } = options;
  /** Each open connection, and what takes it off its source's list. */
  const open = new Map<Socket, { source: Source; remove(): void }>();
  const sources = new Map<string, Source>();
  /** At index N, the sources that have N + 1 connections. The last list is never empty. */
  const ranks: LinkedList<Source>[] = [];

  /** Files a source that has just gained or lost one connection. */
  function rank(source: Source): void {
    const { size } = source.connections;
    source.unrank?.();
    if (size > ranks.length) ranks.push(linkedList());
    source.unrank = ranks[size - 1]?.append(source);
    if (ranks.at(-1)?.size === 0) ranks.pop();
    if (size === 0) sources.delete(source.address);
    else sources.set(source.address, source);
  }

  function forget(socket: Socket): void {
    const held = open.get(socket);
    if (!held) return;
    open.delete(socket);
    held.remove();
    rank(held.source);
  }

  function makeRoom(newcomer: string): boolean {
    const oldest = ranks.at(-1)?.first()?.connections.first();
    const hasMore = ranks.length > (sources.get(newcomer)?.connections.size ?? 0) + 1;
    if (!oldest || (now() - oldest.since < gracePeriod && !hasMore)) return false;
    forget(oldest.socket);
    oldest.socket.destroy();
    return true;
  }

  return {
    admit(socket) {
      const address = socket.remoteAddress;
      if (address === undefined || (open.size >= limit && !makeRoom(address))) return void socket.destroy();
      const source = sources.get(address) ?? { address, connections: linkedList() };
      open.set(socket, { source, remove: source.connections.append({ socket, since: now() }) });
      rank(source);
      socket.on('close', () => forget(socket));
    },
    destroyAll() {
      for (const socket of open.keys()) socket.destroy();
    },
  };
}
