import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { HOUR } from '../../src/runtime/time.js';
import { handshakeQueue } from '../../src/server/handshake-queue.js';

/** A TLS handshake record that holds only `name`. */
function hello(name) {
  const header = Buffer.of(0x16, 3, 1, name.length >> 8, name.length & 0xff);
  return Buffer.concat([header, Buffer.from(name)]);
}

/** Two handshakes may be under way, and so one from each address. */
async function startQueue(options = {}) {
  const [accepted, begun, failures] = [[], [], []];
  const queue = handshakeQueue({
    timeout: HOUR,
    limits: { size: 2, hold: HOUR },
    begin: (socket) => begun.push({ socket, name: String(socket.read().subarray(5)) }),
    onFailure: ({ reason }) => failures.push(reason),
    ...options,
  });
  const server = createServer({ pauseOnConnect: true }, (socket) => queue.add(accepted[accepted.push(socket) - 1]));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    for (const socket of accepted) socket.destroy();
  });

  /** Resolves when the server has the connection, and the kernel has the bytes. */
  async function arrive(bytes, localAddress) {
    const count = accepted.length;
    const client = connect({ port: server.address().port, host: '127.0.0.1', localAddress }).on('error', () => {});
    await new Promise((sent) => client.resume().write(bytes, sent));
    await expect.poll(() => accepted.length).toBe(count + 1);
    return client;
  }
  const names = () => begun.map(({ name }) => name);
  async function finishLast() {
    const count = begun.length;
    queue.finished(begun.at(-1).socket);
    await expect.poll(() => begun.length).toBe(count + 1);
  }
  return { queue, accepted, failures, arrive, names, finishLast };
}

/** The one place of 127.0.0.1 is taken. */
async function startBusyQueue() {
  const started = await startQueue();
  await started.arrive(hello('first'));
  await expect.poll(started.names).toEqual(['first']);
  return started;
}

test('a handshake begins only when there is room, and until then nothing is read', async () => {
  const { queue, accepted, arrive, names, finishLast } = await startBusyQueue();
  for (const name of ['a', 'b']) await arrive(hello(name));
  expect([names(), queue.waiting()]).toEqual([['first'], 2]);
  expect(accepted.slice(1).map(({ bytesRead }) => bytesRead)).toEqual([0, 0]);
  await finishLast();
  expect(queue.waiting()).toBe(1);
  await finishLast();
  expect(names().sort()).toEqual(['a', 'b', 'first']);
});

test('handshakes that stall give up their places', async () => {
  const { arrive, names } = await startQueue({ limits: { size: 2, hold: 10 } });
  for (const name of ['a', 'b', 'c']) await arrive(hello(name));
  await expect.poll(() => names().sort()).toEqual(['a', 'b', 'c']);
});

test('a client that hangs up after its hello was read is forgotten, and reported', async () => {
  const { queue, arrive, failures, names } = await startQueue();
  const late = await arrive('');
  await expect.poll(queue.waiting).toBe(0);
  await arrive(hello('first'));
  await expect.poll(names).toEqual(['first']);
  late.end(hello('late'));
  await expect.poll(() => [failures, queue.waiting()]).toEqual([['queued'], 0]);
});

test('a connection that the server ends is forgotten, and not reported', async () => {
  const { queue, accepted, arrive, failures } = await startBusyQueue();
  await arrive(hello('evicted'));
  await once(accepted[1].destroy(), 'close');
  expect([failures, queue.waiting()]).toEqual([[], 0]);
});

test('a hello that comes in pieces takes no place until it is whole, and is handed on whole', async () => {
  const { accepted, arrive, names, finishLast } = await startQueue();
  const long = hello('x'.repeat(2 ** 14));
  const client = await arrive(long.subarray(0, 3));
  await expect.poll(() => accepted[0].bytesRead).toBe(3);
  await arrive(hello('quick'));
  await expect.poll(names).toEqual(['quick']);
  client.write(long.subarray(3));
  await finishLast();
  expect(names()[1]).toHaveLength(2 ** 14);
});

test.each([
  ['nothing', '', []],
  ['a part of a hello', hello('slow').subarray(0, 6), ['timeout']],
])('a client that sends %s is dropped in the end', async (_name, bytes, reasons) => {
  const { accepted, arrive, failures } = await startQueue({ timeout: 1000 });
  await arrive(bytes);
  await expect.poll(() => accepted[0].destroyed).toBe(true);
  expect(failures).toEqual(reasons);
});

test.each([
  ['HTTP', 'GET /'],
  ['a record that is too long', hello('x'.repeat(2 ** 14 + 1))],
])('%s is refused at once', async (_name, bytes) => {
  const { accepted, arrive, names, failures } = await startQueue();
  await arrive(bytes);
  await expect.poll(() => accepted[0].destroyed).toBe(true);
  expect([names(), failures]).toEqual([[], ['protocol']]);
});

// Other systems have only one loopback address.
test.runIf(process.platform === 'linux')('one address gets half of the places, and the rest go to others', async () => {
  const { queue, arrive, names } = await startBusyQueue();
  await arrive(hello('more from the first'));
  await arrive(hello('second'), '127.0.0.2');
  await expect.poll(names).toEqual(['first', 'second']);
  await arrive(hello('third'), '127.0.0.3');
  expect([names(), queue.waiting()]).toEqual([['first', 'second'], 2]);
});
