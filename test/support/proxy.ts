import { once } from 'node:events';
import { createServer } from 'node:http';
import { type AddressInfo, connect, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';

/** A CONNECT proxy that takes every tunnel to the loopback address `to`, whatever host is asked for. */
export async function startProxy(to: string, { credentials = '', silent = false, refusal = 407 } = {}) {
  const asked: string[] = [];
  const open = new Set<Socket>();
  const server = createServer().on('connect', ({ url, headers }, client: Socket) => {
    asked.push(url);
    open.add(client.on('error', () => {}).on('close', () => open.delete(client)));
    if (silent) return client.resume().on('end', () => client.destroy());
    const given = Buffer.from(headers['proxy-authorization']?.replace('Basic ', '') ?? '', 'base64').toString();
    if (given !== credentials) return client.end(`HTTP/1.1 ${refusal} Not ${given}\r\n\r\n`);
    const target = connect(Number(to.split(':')[1]), '127.0.0.1', () => {
      client.write('HTTP/1.1 200 OK\r\n\r\n');
      client.pipe(target).pipe(client);
    });
    target.on('error', () => client.end('HTTP/1.1 502 Bad Gateway\r\n\r\n'));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of open) socket.destroy();
  });
  return { address: `127.0.0.1:${(server.address() as AddressInfo).port}`, asked, open };
}
