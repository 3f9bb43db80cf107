import { EventEmitter } from 'node:events';
import { expect, test } from 'vitest';
import { connectionLimit } from '../../src/server/connection-limit.js';

function door(limit) {
  const state = { now: 0, open: new Map() };
  const { admit } = connectionLimit(limit, () => state.now);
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
