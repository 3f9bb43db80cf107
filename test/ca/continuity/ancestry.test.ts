import { expect, test } from 'vitest';
import { relate } from '../../../src/ca/continuity/ancestry.js';
import { newGeneration } from '../../../src/ca/record.js';
import { abort, emergency, finish, first, start, switchOver } from '../../../src/ca/transitions.js';
import { makeCa } from '../../support/openssl.js';
import { certificateOf } from '../../support/pki.js';

const [a, b, c, d] = [1, 2, 3, 4].map(() => {
  const root = certificateOf(makeCa().cert);
  return newGeneration('self-signed', [root], [root]);
});
const at = (now: number) => ({ now, minWait: 0, clockSkew: 0 });
const created = first('cluster.local', a, 0, 0);
const started = start(created, b, at(1));
const rotated = finish(switchOver(started, at(2)), at(3));

/** More epochs than the history has room for. */
function aged(record) {
  for (let n = 10; n < 70; n++) record = abort(start(record, d, at(n)), at(n));
  return record;
}

test.each([
  ['itself with a later horizon', created, { ...created, horizon: 5 }],
  ['a whole rotation on', created, rotated],
  ['an emergency after a rotation, which forgets the first root', created, emergency(rotated, c, at(4))],
  ['past the end of the history', created, aged(rotated)],
])('a record descends to %s', (_case, earlier, later) => {
  expect(relate(earlier, later)).toBe('descendant');
  expect(relate(later, earlier)).toBe(later.epoch === earlier.epoch ? 'descendant' : 'ancestor');
});

test.each([
  ['another root at the same epoch and time', started, start(created, c, at(1))],
  ['the same step taken again later', started, start(created, b, at(2))],
  ['a branch that has gone further', started, switchOver(start(created, c, at(5)), at(6))],
  ['a later branch that trusts what an emergency dropped', emergency(created, c, at(1)), aged(rotated)],
  ['another CA that was made at the same time', created, start(first('cluster.local', c, 0, 0), d, at(1))],
  ['another CA with a long history', created, aged(first('cluster.local', c, 0, 0))],
  ['another trust domain', created, { ...created, trustDomain: 'example.org' }],
])('%s is a fork', (_case, one, other) => {
  expect([relate(one, other), relate(other, one)]).toEqual(['fork', 'fork']);
});
