import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';

/** Passes connections on to a loopback port until the test ends. It can lose all traffic, as a broken network does. */
export async function startRelay(port: number) {
  const sockets = new Set<Socket>();
  let losing = false;
  const server = createServer((client) => {
    const target = connect(port, '127.0.0.1');
    for (const [from, to] of [
      [client, target],
      [target, client],
    ]) {
      sockets.add(from);
      from.on('data', (data) => losing || to.write(data));
      from.on('error', () => {}).on('close', () => losing || to.destroy());
    }
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return {
    port: (server.address() as AddressInfo).port,
    lose(all: boolean) {
      losing = all;
    },
  };
}
