import { randomBytes, randomInt } from 'node:crypto';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { open, readdir, rename, rm } from 'node:fs/promises';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { building } from '../../runtime/cleanup.js';
import { SECOND } from '../../runtime/time.js';
import { MAX_SOCKET_PATH_BYTES } from '../settings.js';
import { excludeSqliteLockers } from './sqlite-lock.js';

// Node has no flock, so the lock is a Unix socket in the directory. The kernel refuses connections to it once its process
// has gone, so it holds between containers and outlives neither a crash nor a reboot. Each contender listens under a
// name of its own and only then looks for others, so of two at least one sees the other.

const SOCKET_NAME = /^\.lock-[0-9a-f]{16}$/;
const ATTEMPTS = 4;
const BUSY = 'another castellan agent or enroll is working there; stop it, or choose another directory';
const PATIENCE = 10 * SECOND;

/**
 * Keeps every other agent and `enroll` out of `directory`, and gives a function that unlocks it. Anyone who can enter the
 * directory can read what `describe` gives, with {@link askHolder}.
 */
export async function lockDirectory(directory: string, describe = (): string => ''): Promise<() => void> {
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    // Two that start together both withdraw.
    if (attempt > 0) await sleep(randomInt(10, 100));
    const unlock = await tryLock(directory, describe);
    if (unlock) return unlock;
  }
  throw new Error(BUSY);
}

/** Empty if nothing holds the directory, or if its holder has nothing to say. */
export async function askHolder(directory: string): Promise<string> {
  for (const name of await socketsIn(directory)) {
    const holder = await connectIfLive(directory, name);
    holder?.setTimeout(PATIENCE, () => holder.destroy(new Error('it does not answer; restart it')));
    const answer = holder && (await text(holder));
    if (answer) return answer;
  }
  return '';
}

function tryLock(directory: string, describe: () => string): Promise<(() => void) | undefined> {
  return building(async (cleanup) => {
    const name = `.lock-${randomBytes(8).toString('hex')}`;
    const draft = `${name}.draft`;
    const listener = createServer((connection) => {
      connection.on('error', () => {}).end(describe(), () => connection.destroy());
    }).unref();
    function withdraw(): void {
      listener.close();
      for (const file of [draft, name]) rmSync(join(directory, file), { force: true });
    }
    cleanup.add(withdraw);
    // Any user may connect, or a socket that root left behind could not be told from a live one.
    await atSocket(directory, draft, (path) => once(listener.listen({ path, writableAll: true }), 'listening'));
    listener.on('error', () => {});
    // Between bind and listen it would pass for a stale one.
    await rename(join(directory, draft), join(directory, name));

    for (const other of await socketsIn(directory)) {
      if (other === name) continue;
      const holder = await connectIfLive(directory, other);
      holder?.destroy();
      if (holder) return void withdraw();
      await rm(join(directory, other), { force: true });
    }
    const readmit = await excludeSqliteLockers(directory);
    if (!readmit) return void withdraw();
    return () => {
      readmit();
      withdraw();
    };
  });
}

const socketsIn = async (directory: string): Promise<string[]> =>
  (await readdir(directory)).filter((name) => SOCKET_NAME.test(name));

function connectIfLive(directory: string, name: string): Promise<Socket | undefined> {
  return atSocket(directory, name, async (path) => {
    const socket = connect(path).on('error', () => {});
    try {
      await once(socket, 'connect');
      return socket;
    } catch (cause) {
      // It is reset if its process withdraws as we connect.
      const gone = ['ECONNREFUSED', 'ECONNRESET', 'ENOENT', 'ENOTSOCK'];
      if (gone.includes((cause as NodeJS.ErrnoException).code ?? '')) return undefined;
      throw new Error(`cannot tell whether another agent is working there; if none is, remove ${name}`, { cause });
    }
  });
}

/** A path that is too long for a socket's address is reached through the open directory. */
async function atSocket<T>(directory: string, name: string, use: (path: string) => Promise<T>): Promise<T> {
  const path = join(directory, name);
  if (Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES) return use(path);
  const handle = await open(directory, 'r');
  return use(`/proc/self/fd/${handle.fd}/${name}`).finally(() => handle.close());
}
