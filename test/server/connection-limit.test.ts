import { EventEmitter } from 'node:events';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { connectionLimit } from '../../src/server/connection-limit.js';

function door(limit, options = {}) {
  const state = { now: 0, open: new Map() };
  const { admit } = connectionLimit(limit, { now: () => state.now, ...options });
  function connect(...names) {
    for (const name of names) {
      const socket = Object.assign(new EventEmitter(), {
        remoteAddress: name[0],
        destroy: () => state.open.delete(name) && socket.emit('close'),
      });
      state.open.set(name, socket);
      admit(socket);
    }
    return [...state.open.keys()];
  }
  return Object.assign(state, { connect });
}

test('at the limit, the address with the most connections gives way to another', () => {
  const { connect } = door(4);
  expect(connect('a1', 'a2', 'a3', 'a4', 'a5', 'b1', 'b2', 'b3')).toEqual(['a3', 'a4', 'b1', 'b2']);
});

test('an old connection gives way to any newcomer, and a young one does not', () => {
  const limit = door(2);
  expect(limit.connect('a1', 'b1', 'c1')).toEqual(['a1', 'b1']);
  limit.now += 5000;
  expect(limit.connect('a2')).toEqual(['b1', 'a2']);
});

test('a connection that closes makes room', () => {
  const { connect, open } = door(1);
  connect('a1');
  open.get('a1').destroy();
  expect(connect('a2', 'a3')).toEqual(['a2']);
});

test('without a grace period, no newcomer is turned away', () => {
  expect(door(2, { gracePeriod: 0 }).connect('a1', 'b1', 'c1', 'c2')).toEqual(['c1', 'c2']);
});

test('whatever has come and gone, what gives way is the oldest connection of an address with the most', () => {
  const step = fc.oneof(fc.constantFrom('a', 'b', 'c', 'd'), fc.constantFrom('a', 'b'), fc.nat(5));
  for (const steps of fc.sample(fc.array(step, { minLength: 60, maxLength: 60 }), { seed: 1, numRuns: 100 })) {
    const { connect, open } = door(6, { gracePeriod: 0 });
    for (const [n, next] of steps.entries()) {
      const before = [...open.keys()];
      if (typeof next === 'number') {
        open.get(before[next])?.destroy();
        continue;
      }
      const after = connect(`${next}${n}`);
      const byAddress = ['a', 'b', 'c', 'd'].map((address) => before.filter((name) => name[0] === address));
      const most = Math.max(...byAddress.map(({ length }) => length));
      const candidates = byAddress.filter(({ length }) => length === most).map(([oldest]) => [oldest]);
      expect(before.length < 6 ? [[]] : candidates).toContainEqual(before.filter((name) => !after.includes(name)));
    }
  }
});

test('with 50,000 addresses at the limit, each newcomer takes the place of the oldest', () => {
  const { admit } = connectionLimit(50_000, { gracePeriod: 0 });
  const closed = [];
  for (let n = 0; n < 150_000; n++) admit({ remoteAddress: String(n), on() {}, destroy: () => closed.push(n) });
  expect([closed.length, closed.every((n, index) => n === index)]).toEqual([100_000, true]);
});
