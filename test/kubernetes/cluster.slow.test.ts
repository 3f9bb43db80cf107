import { expect, onTestFinished, test, vi } from 'vitest';
import { inCluster } from '../../src/kubernetes/access.js';
import { connect } from '../../src/kubernetes/cluster.js';
import { inform } from '../../src/kubernetes/informer.js';
import { list } from '../../src/kubernetes/list.js';
import { apiPath } from '../../src/kubernetes/objects.js';
import { explain } from '../../src/runtime/errors.js';
import { SLICE } from '../../src/runtime/slices.js';
import { MINUTE } from '../../src/runtime/time.js';
import { type Exchange, startStandIn } from '../support/api-server-stand-in.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock, testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { countPerTurn } from '../support/turns.js';

/** A client that is set up as in a pod. */
async function inPod(handle: (exchange: Exchange) => unknown, files: Record<string, string> = {}) {
  const { url, ca, seen } = await startStandIn(handle);
  const mount = scratch({ token: 'first\n', 'ca.crt': ca, namespace: 'castellan\n', ...files });
  const env = { KUBERNETES_SERVICE_HOST: '127.0.0.1', KUBERNETES_SERVICE_PORT: new URL(url).port };
  const clock = movableClock();
  const cluster = connect(await inCluster(env, mount), { timeout: 30_000, clock });
  onTestFinished(cluster.close);
  return { cluster, mount, clock, seen };
}

const echo = ({ request, reply }: Exchange) => reply(200, request.headers.authorization);

test('outside a pod, the message says to set a kubeconfig', async () => {
  await expect(inCluster({})).rejects.toThrow('set kubernetes.kubeconfig');
});

test('calls share one connection', async () => {
  const { cluster, seen } = await inPod(echo);
  for (let call = 0; call < 10; call++) await cluster.get('/');
  expect([seen.connections, cluster.namespace]).toEqual([1, 'castellan']);
});

test('our own token is read again after a minute', async () => {
  const { cluster, mount, clock } = await inPod(echo);
  expect(await cluster.get('/')).toBe('Bearer first');
  writeFiles(mount, { token: 'second' });
  clock.advance(MINUTE);
  expect(await cluster.get('/')).toBe('Bearer second');
});

test('our own token is read again at once when the server refuses it', async () => {
  let valid = 'Bearer first';
  const { cluster, mount } = await inPod(({ request, reply }) =>
    reply(request.headers.authorization === valid ? 200 : 401, {}),
  );
  await cluster.get('/');
  valid = 'Bearer second';
  await expect(cluster.get('/')).rejects.toMatchObject({ status: 401, transient: false });
  writeFiles(mount, { token: 'second' });
  expect(await cluster.get('/')).toEqual({});
});

test('a server under another CA is sent nothing', async () => {
  const { cluster, seen } = await inPod(echo, { 'ca.crt': makeCa().cert });
  expect(await cluster.get('/').catch(explain)).toMatch(/certificate/);
  expect(seen.exchanges).toEqual([]);
});

test.each([
  ['never answers', () => {}],
  ['stops half way', ({ response }: Exchange) => response.write('{')],
])('a call to a server that %s times out', async (_, handle) => {
  const { cluster } = await inPod(handle);
  const error = await cluster.get('/', { timeout: 200 }).catch((thrown) => thrown);
  expect(error).toMatchObject({ status: undefined, transient: true });
  expect(explain(error)).toContain('it took over 200ms');
});

test("a 404 means no such object only if it is the API's own", async () => {
  const { cluster } = await inPod(({ url, reply }) =>
    reply(404, url.pathname === '/api' ? { reason: 'NotFound' } : 'proxy'),
  );
  expect(await cluster.get('/api')).toBeUndefined();
  await expect(cluster.get('/other')).rejects.toMatchObject({ status: 404 });
});

test('an answer that is not JSON is not quoted', async () => {
  const { cluster } = await inPod(({ response }) => response.end('hunter2'));
  expect(await cluster.get('/').catch(explain)).toMatch(/^GET \/ failed at \S+ the answer is not JSON$/);
});

test('a name stays one segment of a path', () => {
  expect(apiPath`/pods/${'../a?b'}/log`).toBe('/pods/..%2Fa%3Fb/log');
  for (const name of ['', '.', '..']) expect(() => apiPath`/pods/${name}`).toThrow('not the name');
});

test('an informer resumes from its last event, and lists again once the server has forgotten that', async () => {
  const object = (name: string, resourceVersion: string) => ({ metadata: { name, resourceVersion } });
  const event = (type: string, object: object) => `${JSON.stringify({ type, object })}\n`;
  const script: ((exchange: Exchange) => unknown)[] = [
    ({ reply }) => reply(200, { items: [object('a', '1')], metadata: { resourceVersion: '2', continue: 'more' } }),
    ({ reply }) => reply(200, { items: [object('b', '2')], metadata: { resourceVersion: '2' } }),
    ({ response }) => response.end(event('ADDED', object('c', '3')) + event('BOOKMARK', object('', '7'))),
    ({ response }) => response.write('{"type":"DELE', () => response.destroy()),
    ({ response }) => response.end(event('ERROR', { code: 410 })),
    ({ reply }) => reply(200, { items: [object('b', '8')], metadata: { resourceVersion: '9' } }),
    ({ response }) => response.flushHeaders(),
  ];
  const { cluster, seen } = await inPod((exchange) => script.shift()?.(exchange));
  const gone: string[] = [];
  const informer = inform(
    cluster,
    {
      path: '/things',
      topic: 'things',
      map: ({ metadata }) => metadata.resourceVersion,
      onChange: (key, now) => now ?? gone.push(key),
    },
    testContext(),
  );
  await expect.poll(() => script.length).toBe(0);
  expect([informer.fresh(), [...informer.items], gone]).toEqual([true, [['b', '8']], ['a', 'c']]);
  const positions = seen.exchanges.map(
    ({ url }) => url.searchParams.get('resourceVersion') ?? url.searchParams.get('continue'),
  );
  expect(positions).toEqual([null, 'more', '2', '7', '7', null, '9']);
  await informer.stop();
  expect(informer.fresh()).toBe(false);
});

test('an informer whose watch has been silent for 40 seconds is not fresh', async () => {
  const { cluster, seen } = await inPod(
    ({ url, reply }) =>
      url.searchParams.has('watch') || reply(200, { items: null, metadata: { resourceVersion: '1' } }),
  );
  const informer = inform(cluster, { path: '/things', topic: 'things', map: () => true }, testContext());
  onTestFinished(informer.stop);
  await expect.poll(() => seen.exchanges.length).toBe(2);
  expect(informer.fresh()).toBe(true);
  const now = vi.spyOn(performance, 'now').mockReturnValue(performance.now() + 40_000);
  onTestFinished(() => now.mockRestore());
  expect(informer.fresh()).toBe(false);
});

const MIB = 'x'.repeat(2 ** 20);

test('a list of large objects is read in smaller pages, and one object past the limit is refused', async () => {
  let largest = 10;
  const { cluster, seen } = await inPod(({ url, reply }) => {
    const items = Number(url.searchParams.get('limit')) > largest ? [MIB.repeat(32)] : [MIB];
    reply(200, { items, metadata: { continue: url.searchParams.has('continue') ? undefined : 'more' } });
  });
  expect(await list(cluster, '/things')).toHaveLength(2);
  expect(seen.exchanges.map(({ url }) => url.searchParams.get('limit'))).toEqual(['50', '10', '1']);
  largest = 0;
  expect(await list(cluster, '/things').catch(explain)).toContain('the reply is longer than 32 MiB');
});

test.each([
  [100, '500'],
  [10_000, '53'],
])('after objects of %i bytes, a list asks for pages of %s', async (bytes, limit) => {
  const { cluster, seen } = await inPod(({ url, reply }) => {
    const items = Array(50).fill('x'.repeat(bytes));
    reply(200, { items, metadata: { continue: url.searchParams.has('continue') ? undefined : 'more' } });
  });
  expect(await list(cluster, '/things')).toHaveLength(100);
  expect(seen.exchanges.map(({ url }) => url.searchParams.get('limit'))).toEqual(['50', limit]);
});

test("a watch's backlog is handed over in slices, and in order", async () => {
  const backlog = Array.from({ length: 5000 }, (_, n) => n);
  const { cluster } = await inPod(({ response }) => response.end(backlog.join('\n')));
  const events: number[] = [];
  const { most } = await countPerTurn((count) =>
    cluster.stream<number>('/', {}, { item: (event) => count() ?? events.push(event) }),
  );
  expect(events).toEqual(backlog);
  expect(most).toBeLessThanOrEqual(2 * SLICE.items);
});

test('the limit on a watch is for each event, however the events are cut up', async () => {
  const { cluster } = await inPod(({ response }) => {
    for (const byte of Buffer.from('"é"\n\n')) response.write(Buffer.from([byte]));
    response.end(`${`"${MIB}"\n`.repeat(33)}"${MIB.repeat(32)}`);
  });
  const lengths: number[] = [];
  const outcome = await cluster.stream<string>('/', {}, { item: ({ length }) => lengths.push(length) }).catch(explain);
  expect(lengths).toEqual([1, ...Array(33).fill(MIB.length)]);
  expect(outcome).toContain('a line of the reply is longer than 32 MiB');
});

test.each([
  ['5', 5000],
  ['86400', MINUTE],
  ['soon', 0],
])('Retry-After: %s is carried on the error', async (value, retryAfter) => {
  const { cluster } = await inPod(({ response }) => response.writeHead(429, { 'retry-after': value }).end('{}'));
  await expect(cluster.get('/')).rejects.toMatchObject({ status: 429, retryAfter });
});

test('an informer waits as long as Retry-After says', async () => {
  const times: number[] = [];
  const { cluster } = await inPod(({ response }) => {
    times.push(performance.now());
    response.writeHead(503, { 'retry-after': '1' }).end('{}');
  });
  onTestFinished(inform(cluster, { path: '/things', topic: 'things', map: () => true }, testContext()).stop);
  await expect.poll(() => times.length).toBeGreaterThan(1);
  expect(times[1] - times[0]).toBeGreaterThan(900);
});
