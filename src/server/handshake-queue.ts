import type { Socket } from 'node:net';
import { lull } from '../runtime/lull.js';
import { SECOND } from '../runtime/time.js';
import { twoEndedQueue } from '../runtime/two-ended-queue.js';
import { readClientHello } from './client-hello.js';
import type { OnFailedHandshake } from './failed-handshakes.js';
import { handshakeWindow, type WindowLimits } from './handshake-window.js';

/** Begins TLS handshakes no faster than they can be finished. A client that waits costs little more than its socket. */
export interface HandshakeQueue {
  /** Takes a new TCP connection, which is paused. */
  add(socket: Socket): void;
  /** The handshake on this connection has ended, well or badly. */
  finished(socket: Socket): void;
  waiting(): number;
}

export interface HandshakeQueueOptions {
  /** Gets the connection back, with its ClientHello still to be read. */
  begin(socket: Socket): void;
  /** Hears of a client that got no handshake. */
  readonly onFailure: OnFailedHandshake;
  /** How long a client has for its ClientHello. */
  readonly timeout: number;
  readonly limits?: WindowLimits;
}

const LIMITS: WindowLimits = { size: 256, hold: 2 * SECOND };
/** Connections that are taken up in one turn of the event loop. Probes and requests are served in between. */
const BATCH = 32;
/** How often a full window is looked at again, in milliseconds. */
const POLL_INTERVAL = 25;

const addressOf = (socket: Socket): string => socket.remoteAddress ?? '';

/**
 * A connection first waits unread, with its bytes in the kernel. When the window has room it is read, and only a whole
 * ClientHello earns it a place there. So a client that is silent, or that has gone, takes none.
 */
export function handshakeQueue({ begin, onFailure, timeout, limits = LIMITS }: HandshakeQueueOptions): HandshakeQueue {
  const [unread, ready] = [twoEndedQueue<Socket>(), twoEndedQueue<Socket>()];
  const rewinds = new Map<Socket, () => void>();
  const window = handshakeWindow(limits);
  const waiting = (): number => unread.size() + ready.size();
  let running = false;
  let poll: NodeJS.Timeout | undefined;

  function forget(this: Socket): void {
    unread.remove(this);
    ready.remove(this);
    rewinds.delete(this);
  }

  function read(socket: Socket): void {
    readClientHello(socket, timeout, {
      onFailure: (reason) => onFailure({ reason, address: addressOf(socket) }),
      onHello(rewind) {
        rewinds.set(socket, rewind);
        ready.add(addressOf(socket), socket);
        void run();
      },
    });
  }

  function admit(socket: Socket): void {
    window.enter(socket);
    rewinds.get(socket)?.();
    rewinds.delete(socket);
    begin(socket);
  }

  /** Takes up to a batch from `queue`, and says whether more could follow at once. */
  function serve(queue: typeof ready, step: (socket: Socket) => void): boolean {
    for (let count = 0; count < BATCH; count++) {
      const socket = window.isFull() ? undefined : queue.take(window.hasRoomFor);
      if (!socket) return false;
      if (!socket.destroyed) step(socket);
    }
    return true;
  }

  async function run(): Promise<void> {
    if (running || waiting() === 0) return;
    running = true;
    clearTimeout(poll);
    for (let more = true; more; ) {
      // Accepting and finishing come first. So the kernel's backlog stays short, and work that was begun is not wasted.
      await lull();
      window.expire();
      more = serve(ready, admit);
      more = serve(unread, read) || more;
    }
    running = false;
    if (waiting() > 0) poll = setTimeout(run, POLL_INTERVAL).unref();
  }

  return {
    add(socket) {
      unread.add(addressOf(socket), socket.on('close', forget));
      void run();
    },
    finished(socket) {
      window.leave(socket);
      void run();
    },
    waiting,
  };
}
