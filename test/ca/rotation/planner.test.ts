import { describe, expect, test } from 'vitest';
import { newGeneration } from '../../../src/ca/record.js';
import { plan } from '../../../src/ca/rotation/planner.js';
import { abort, emergency, first, offer, start, switchOver } from '../../../src/ca/transitions.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { DAY, HOUR, MINUTE } from '../../../src/runtime/time.js';
import { makeCa } from '../../support/openssl.js';

function generation(days: number) {
  const roots = readCertificates(makeCa({ days }).cert);
  return newGeneration('self-signed', roots, roots);
}

const current = generation(1000);
const next = generation(1000);
const { notBefore: born, notAfter: expiry } = readCertificates(current.roots[0].pem)[0];
const rules = { now: born, minWait: HOUR, clockSkew: MINUTE, maxTtl: DAY, canStart: true, tokensUntil: 0 };
const stable = first('cluster.local', current, born + DAY, born);
const publishing = start(stable, next, rules);

describe('a rotation starts', () => {
  test('when a fifth of the root’s life is left', () => {
    expect(plan(stable, rules)).toMatchObject({ step: 'start', dueAt: expiry - 200 * DAY, alarm: undefined });
  });

  test('at the earlier of maxAge and lifeLeft', () => {
    expect(plan(stable, { ...rules, maxAge: 90 * DAY, lifeLeft: 10 * DAY }).dueAt).toBe(born + 90 * DAY);
    expect(plan(stable, { ...rules, maxAge: 900 * DAY, lifeLeft: 500 * DAY }).dueAt).toBe(expiry - 500 * DAY);
  });

  test('early enough for long-lived leaves', () => {
    const { dueAt } = plan(stable, { ...rules, maxTtl: 100 * DAY });
    expect(
      plan({ ...stable, horizon: dueAt + 110 * DAY }, { ...rules, maxTtl: 100 * DAY, now: dueAt }).alarm,
    ).toBeUndefined();
  });

  test('never by itself where there is nothing to move to', () => {
    expect(plan(stable, { ...rules, canStart: false })).toMatchObject({
      dueAt: Infinity,
      why: expect.stringContaining('authority.next'),
    });
  });

  test('not straight after an abort', () => {
    expect(plan(abort(publishing, rules), { ...rules, maxAge: HOUR }).dueAt).toBeGreaterThan(born + 2 * DAY);
  });
});

test('a phase lasts until the horizon has passed on the slowest clock, and for minWait at least', () => {
  expect(plan(publishing, rules)).toMatchObject({ step: 'switch', dueAt: born + DAY + MINUTE });
  const now = born + 5 * DAY;
  expect(plan(switchOver(publishing, { ...rules, now }), rules)).toMatchObject({ step: 'finish', dueAt: now + HOUR });
});

test('the switch waits for a join token that could not reach the CA after it', () => {
  expect(plan(publishing, { ...rules, tokensUntil: born + 7 * DAY }).dueAt).toBe(born + 7 * DAY);
});

test('the alarm is raised when the root would expire before a rotation could finish, and when it has', () => {
  const at = (now) => plan({ ...stable, horizon: now + DAY }, { ...rules, now }).alarm;
  expect(at(expiry - 3 * DAY)).toBeUndefined();
  expect(at(expiry - 2 * DAY)).toContain('could not finish');
  expect(at(expiry + 1)).toContain('rotate emergency');
});

test('a second abort does not undo the first', () => {
  const aborted = abort(switchOver(publishing, rules), rules);
  expect(aborted).toMatchObject({
    phase: 'retiring',
    current: { anchors: current.anchors },
    other: { anchors: next.anchors },
  });
  expect(abort(aborted, rules)).toBe(aborted);
});

test('an emergency forgets a horizon that a wrong clock left, unless it keeps a root that has leaves', () => {
  const horizon = born + 900 * DAY;
  expect(emergency({ ...stable, horizon }, next, rules).horizon).toBe(born);
  expect(emergency({ ...publishing, horizon }, next, rules).horizon).toBe(horizon);
});

test("a root's key is not given up when files take over signing beneath that root", () => {
  const held = { key: { store: 'file', reference: 'root' }, chain: current.roots[0].pem };
  const amended = offer({ ...stable, current: { ...current, held } }, { ...current, mode: 'intermediate' }, rules);
  expect(amended).toMatchObject({ current: { mode: 'intermediate' }, unusedKeys: [] });
});
