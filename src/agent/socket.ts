import { once } from 'node:events';
import { lstat, rm } from 'node:fs/promises';
import { connect, createServer, type Socket } from 'node:net';
import { dirname } from 'node:path';
import { Server, ServerCredentials, type ServiceDefinition, type UntypedServiceImplementation } from '@grpc/grpc-js';
import type { Log } from '../runtime/log.js';
import type { Stop } from '../runtime/repeat.js';
import { withAnyAuthority } from './http2/any-authority.js';
import { makeDirectory, resolvePermissions, setPermissions } from './permissions.js';
import type { SocketSettings } from './settings.js';

const MAX_CONNECTIONS = 1000;
/** Envoy's first request describes every extension that it was built with. */
const MAX_MESSAGE_BYTES = 1024 * 1024;

/** Serves gRPC on a Unix socket. Whoever can connect gets the key, so the socket's permissions are all that guards it. */
export async function serveOnSocket(
  settings: SocketSettings,
  [definition, implementation]: readonly [ServiceDefinition, UntypedServiceImplementation],
  log: Log,
): Promise<Stop> {
  const { socket: path } = settings;
  const permissions = await resolvePermissions(settings, 0o660);
  const grpc = new Server({
    'grpc.enable_channelz': 0,
    'grpc.max_receive_message_length': MAX_MESSAGE_BYTES,
    'grpc.max_concurrent_streams': 1000,
  });
  grpc.addService(definition, implementation);
  const injector = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  const open = new Set<Socket>();
  const listener = createServer((connection) => {
    open.add(connection);
    connection.on('close', () => open.delete(connection));
    injector.injectConnection(
      withAnyAuthority(connection, ({ message }) => log.warn({ path, cause: message }, 'closed a connection')),
    );
  });
  listener.maxConnections = MAX_CONNECTIONS;
  async function stop(): Promise<void> {
    listener.close();
    grpc.forceShutdown();
    // Without channelz, grpc-js leaves its sessions open, and these streams never end by themselves.
    for (const connection of open) connection.destroy();
  }

  try {
    await makeDirectory(dirname(path));
    await removeIfStale(path);
    // The socket is bound within listen(). It is created private, so nobody connects before its mode is set.
    const umask = process.umask(0o077);
    listener.listen(path);
    process.umask(umask);
    await once(listener, 'listening');
    await setPermissions(path, permissions);
  } catch (cause) {
    await stop();
    throw new Error(`cannot listen on ${path}`, { cause });
  }
  listener.on('error', (error) => log.error({ path, cause: error.message }, 'cannot accept a connection'));
  return stop;
}

/** A process that was killed leaves its socket behind. Anything else at that path is not ours to remove. */
async function removeIfStale(path: string): Promise<void> {
  const found = await lstat(path).catch(() => undefined);
  if (!found) return;
  if (!found.isSocket()) throw new Error('something that is not a socket is there; remove it or choose another path');
  const probe = connect(path);
  try {
    await once(probe, 'connect');
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ECONNREFUSED') return await rm(path, { force: true });
    throw error;
  } finally {
    probe.destroy();
  }
  throw new Error('another process is serving there; stop it or choose another path');
}
