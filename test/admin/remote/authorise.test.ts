import fc from 'fast-check';
import { expect, test } from 'vitest';
import { authorise } from '../../../src/admin/remote/authorise.js';
import { adminSettings } from '../../../src/admin/remote/roles.js';
import { policySettings } from '../../../src/issuance/rules.js';
import { parseIdPattern } from '../../../src/protocol/id-pattern.js';
import { covers, intersect } from '../../../src/protocol/id-pattern-sets.js';

const id = (path: string) => `spiffe://cluster.local/${path}`;
const enroller = (path: string, ...within: string[]) => ({ id: id(path), role: 'enroller', within: within.map(id) });
const acting = (path: string, target: string) => ({ id: id(path), mayActFor: [id(target)] });

function mayEnrol(path: string, roles: object[] = [], policy: object[] = []) {
  const permissions = {
    ...adminSettings.parse({ roles: [enroller('ci', 'vm/*'), ...roles] }),
    policy: policySettings.parse(policy),
  };
  return authorise(id('ci'), ['enroller'], permissions).scope(id(path));
}

test.each([
  ['an operator', [{ id: id('vm/a'), role: 'operator' }], []],
  ['a viewer, who sees everything', [{ id: id('*/a'), role: 'viewer' }], []],
  ['an enroller with other patterns', [enroller('vm/a', 'vm/*', 'db/*')], []],
  ['an enroller with deeper patterns', [enroller('vm/a', 'vm/**')], []],
  ['one whose second role is wider', [enroller('vm/a', 'vm/b'), { id: id('vm/a'), role: 'operator' }], []],
  ['one that may act for an ID outside', [], [acting('vm/a', 'db/main')]],
  ['one that may act for an operator inside', [{ id: id('vm/root'), role: 'operator' }], [acting('vm/a', 'vm/*')]],
  ['one that gets outside in two steps', [], [acting('vm/a', 'vm/b'), acting('vm/b', 'db/main')]],
])('an enroller cannot enrol %s', (_what, roles, policy) => {
  expect([mayEnrol('vm/a', roles, policy), mayEnrol('vm/plain', roles, policy)]).toEqual([false, true]);
});

test.each([
  ['an enroller with the same patterns', [enroller('vm/a', 'vm/*')], []],
  ['an enroller with narrower patterns', [enroller('vm/a', 'vm/b')], []],
  ['a viewer, if it is one too', ['ci', 'vm/a'].map((path) => ({ id: id(path), role: 'viewer' })), []],
  ['one that acts only for IDs inside', [], [acting('vm/{host}', 'vm/*')]],
])('an enroller can enrol %s', (_what, roles, policy) => {
  expect(mayEnrol('vm/a', roles, policy)).toBe(true);
});

test('covers and intersect agree with matching every ID', () => {
  const pathsOf = (length: number): string[] =>
    length === 0 ? [''] : pathsOf(length - 1).flatMap((path) => ['a', 'b', 'c'].map((next) => `${path}/${next}`));
  const ids = [1, 2, 3, 4, 5].flatMap(pathsOf).map((path) => id(path.slice(1)));
  const pattern = fc
    .tuple(fc.array(fc.constantFrom('a', 'b', '*'), { maxLength: 3 }), fc.constantFrom('a', '*', '**', '{name}'))
    .map(([start, last]) => parseIdPattern(id([...start, last].join('/'))));
  fc.assert(
    fc.property(pattern, pattern, (a, b) => {
      const inBoth = ids.filter((each) => b.match(each)).map((each) => Boolean(a.match(each)));
      expect([covers(a, b), intersect(a, b)]).toEqual([inBoth.every(Boolean), inBoth.some(Boolean)]);
    }),
    { seed: 1, numRuns: 300 },
  );
});
