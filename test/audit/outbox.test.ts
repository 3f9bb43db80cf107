import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { audited } from '../../src/admin/audited.js';
import { openAudit } from '../../src/audit/log.js';
import { currentOperator } from '../../src/audit/operator.js';
import { MAX_OUTBOX_BYTES, OUTBOX_KIND, OUTBOX_NAME } from '../../src/audit/outbox.js';
import { HOLD, outboxDrain } from '../../src/audit/outbox-drain.js';
import { outboxSink } from '../../src/audit/outbox-sink.js';
import { sqliteStore } from '../../src/store/sqlite-store.js';
import { scratch } from '../support/directory.js';
import { movableClock, testContext } from '../support/embedded.js';

async function setUp() {
  const store = await sqliteStore(join(scratch(), 'state.db'));
  onTestFinished(store.close);
  const [clock, error, lines] = [movableClock(), vi.fn(), []];
  const command = (changes = {}) =>
    outboxSink({ store, clock, log: { error }, isReady: async () => true, ...changes }, { user: 'ops' });
  const server = (changes = {}) =>
    outboxDrain(store, { write: (line) => lines.push(line), flush: () => true, ...changes }, clock);
  return { store, clock, error, lines, command, server };
}

test('of several servers one writes each line, and nothing is left in the store', async () => {
  const { store, lines, command, server } = await setUp();
  const servers = [server(), server(), server()];
  const drainAll = () => Promise.all(servers.map((drain) => drain()));
  const numbers = Array.from({ length: 20 }, (_, number) => number);
  await Promise.all(numbers.flatMap((number) => [command().record({ audit: 'test', number }), drainAll()]));
  await drainAll();
  expect(lines.map(({ number }) => number).sort((a, b) => a - b)).toEqual(numbers);
  await drainAll();
  expect(await store.kinds()).toEqual([]);
});

test('a line keeps the time of the command, however late a server runs', async () => {
  const { lines, command, server } = await setUp();
  await command({ clock: () => 0 }).record({ audit: 'test' });
  await server()();
  expect(lines).toEqual([
    { time: '1970-01-01T00:00:00.000Z', audit: 'test', by: { user: 'ops' }, eventId: expect.any(String) },
  ]);
});

test('a line that a server took and could not write is written by another', async () => {
  const { clock, lines, command, server } = await setUp();
  await command().record({ audit: 'test' });
  const write = vi.fn();
  const stuck = server({ write, flush: () => write.mock.calls.length === 0 });
  await stuck();
  await server()();
  expect(lines).toEqual([]);
  clock.advance(HOLD);
  await stuck();
  await server()();
  expect([lines.length, write.mock.calls.length]).toEqual([1, 1]);
});

test.runIf(process.platform === 'linux')('a line stays in the store while the disk is full', async () => {
  const { store, clock, lines, command, server } = await setUp();
  await command().record({ audit: 'test' });
  const full = openAudit('/dev/full', testContext());
  await outboxDrain(store, full, clock)();
  await full.close();
  clock.advance(HOLD);
  await server()();
  expect(lines).toMatchObject([{ audit: 'test' }]);
});

test('a command that is killed, or slow, has a line that says that it started', async () => {
  const { clock, lines, command, server } = await setUp();
  const drain = server();
  await audited({ audit: command() }, { command: 'backup' }, async () => {
    await drain();
    expect(lines).toEqual([]);
    clock.advance(HOLD);
    await drain();
    expect(lines).toMatchObject([{ command: 'backup', outcome: 'started' }]);
  });
  await drain();
  expect(lines).toMatchObject([{ outcome: 'started' }, { outcome: 'done', eventId: lines[0].eventId }]);
});

test('a command that fails has a line with the error, and one that changes nothing has none', async () => {
  const { clock, lines, command, server } = await setUp();
  const context = { audit: command() };
  await expect(audited(context, { command: 'a' }, () => Promise.reject(new Error('no')))).rejects.toThrow('no');
  await audited(
    context,
    { command: 'b' },
    async () => {},
    () => false,
  );
  clock.advance(HOLD);
  await server()();
  expect(lines).toMatchObject([{ command: 'a', outcome: 'failed', error: 'no' }]);
});

test('a full outbox keeps its oldest lines, and tells both the operator and the log of the rest', async () => {
  const { store, error, lines, command, server } = await setUp();
  const padding = 'x'.repeat(MAX_OUTBOX_BYTES / 3.5);
  for (const number of [1, 2, 3, 4, 5])
    await audited({ audit: command() }, { command: 'a', number, padding }, async () => {});
  expect((await store.get(OUTBOX_KIND, OUTBOX_NAME)).value.length).toBeLessThan(MAX_OUTBOX_BYTES);
  expect(error.mock.calls.map(([{ event }]) => event.number)).toEqual([4, 5]);
  await server()();
  expect(lines).toMatchObject([{ number: 1 }, { number: 2 }, { number: 3 }, { audit: 'dropped', count: 2 }]);
});

test('a store that cannot be written does not stop a command, which shows its line instead', async () => {
  const { store, error, command } = await setUp();
  const audit = command({ store: { ...store, put: () => Promise.reject(new Error('read-only')) } });
  expect(await audited({ audit }, { command: 'backup' }, async () => 'made')).toBe('made');
  expect(error.mock.calls).toMatchObject([[{ event: { outcome: 'done' }, cause: 'read-only' }, expect.any(String)]]);
});

test('the operator is known by sudo and SSH too', () => {
  const operator = currentOperator({ SUDO_USER: 'ops', SSH_CONNECTION: '192.0.2.7 50022 192.0.2.1 22' });
  expect(operator).toMatchObject({ sudoUser: 'ops', sshClient: '192.0.2.7' });
  expect(currentOperator({ SUDO_USER: '' })).toEqual({ user: operator.user, host: operator.host });
});
