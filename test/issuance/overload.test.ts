import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { openAudit } from '../../src/audit/log.js';
import { createClient } from '../../src/client/client.js';
import { auditDecision } from '../../src/issuance/decision.js';
import { rateLimit } from '../../src/issuance/rate-limit.js';
import { Refusal } from '../../src/runtime/errors.js';
import { throttled } from '../../src/verifiers/throttle.js';
import { API, jsonLines, WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded, testContext } from '../support/embedded.js';

const times = (count, make) => Array.from({ length: count }, (_, n) => make(n));
const badToken = () => new Refusal('unauthenticated', 'token_invalid', 'no');

test('an identity gets its burst and then its rate, whatever the clock or other identities do', () => {
  let now = 1_000_000;
  const limit = rateLimit({ rate: 2, burst: 5 }, () => now);
  function allowed(id) {
    try {
      limit(id);
      return 1 + allowed(id);
    } catch (error) {
      expect(error).toMatchObject({ kind: 'overloaded', reason: 'rate_limited' });
      return 0;
    }
  }
  expect(allowed(WEB)).toBe(5);
  // Enough callers to set off the sweep, which must not forget an empty bucket.
  for (let n = 0; n < 3000; n++) limit(`other-${n}`);
  expect([allowed(WEB), allowed(API)]).toEqual([0, 5]);
  now += 1500;
  expect(allowed(WEB)).toBe(3);
  now -= 500_000;
  expect(allowed(WEB)).toBe(0);
  now += 1000;
  expect(allowed(WEB)).toBe(2);
  now += 1e9;
  expect(allowed(WEB)).toBe(5);
});

test('a back end that hangs holds up neither other addresses nor other kinds of credential', async () => {
  let hanging = 0;
  const verify = async ({ token }) => (token === 'eyJ-hangs' ? new Promise(() => hanging++) : token);
  const throttle = throttled(verify, { concurrency: 4, capacity: 10 }, Date.now);
  const hang = (address) => times(5, () => throttle.verify({ token: 'eyJ-hangs', address }));
  hang('a');
  expect(await throttle.verify({ token: 'eyJ-good', address: 'b' })).toBe('eyJ-good');
  hang('b');
  for (const token of ['static', 'cjt1.x', undefined])
    expect(await throttle.verify({ token, address: 'a' })).toBe(token);
  expect([hanging, throttle.waiting()]).toEqual([4, 6]);
});

test('an address that keeps failing is slowed, and not shut out', async () => {
  const verify = async ({ token }) => (token === 'good' ? token : Promise.reject(badToken()));
  const throttle = throttled(verify, { concurrency: 2, capacity: 2000 }, () => 0);
  const failures = times(1002, () => throttle.verify({ token: 'bad', address: 'a' }).catch(() => 'refused'));
  const soon = (promise) => Promise.race([promise, new Promise((done) => setImmediate(done, 'held'))]);
  expect(await Promise.all([999, 1001].map((n) => soon(failures[n])))).toEqual(['refused', 'held']);
  expect(await throttle.verify({ token: 'good', address: 'a' })).toBe('good');
});

test('a flood of bad tokens is bounded, and a good caller from the same address goes ahead of it', async () => {
  const held = [];
  let holding = true;
  const slow = {
    type: 'slow',
    async verify({ token }) {
      if (token !== 'bad') return undefined;
      if (holding) await new Promise((release) => held.push(release));
      throw badToken();
    },
  };
  const ca = await startEmbedded({ limits: { concurrency: 4, queue: 50 } }, { verifiers: [slow] });
  const client = createClient({ server: ca.address, roots: ca.roots() });
  onTestFinished(client.close);
  const flood = times(200, () => client.createCertificate({ csr: '', token: 'bad' }).catch(({ reason }) => reason));
  const refusedAsBusy = () => ca.metric('castellan_refusals_total{kind="overloaded",reason="queue_full"}');
  await expect.poll(refusedAsBusy).toBe(148);
  expect([held.length, await ca.metric('castellan_queue_length')]).toEqual([2, 50]);

  const good = ca.request();
  await expect.poll(refusedAsBusy).toBe(149);
  for (const release of held.splice(0)) release();
  expect((await good).id).toBe(WEB);
  holding = false;
  for (const release of held) release();
  expect((await Promise.all(flood)).filter((reason) => reason === 'token_invalid')).toHaveLength(51);
});

test('a flood of refusals is summed up in the audit log, and hides neither certificates nor other sources', async () => {
  const file = join(scratch(), 'audit.log');
  const audit = openAudit(
    file,
    testContext(() => 0),
  );
  const refusal = badToken();
  const refuse = (address) => auditDecision(audit, { facts: { requestId: 'r', address }, refusal });
  times(9000, () => refuse('flood'));
  refuse('quiet');
  times(30_000, (n) => refuse(`spread-${n}`));
  auditDecision(audit, { facts: { requestId: 'r', address: 'flood' }, grant: { serial: '01', notAfter: 0 } });
  await audit.close();

  const lines = jsonLines(readFileSync(file, 'utf8'));
  const [issued, refused, sums] = ['issued', 'refused', 'refusals'].map((kind) =>
    lines.filter((l) => l.audit === kind),
  );
  expect([issued.length, refused.length, sums.length]).toEqual([1, 20_000, 51]);
  expect(refused.filter(({ address }) => address === 'quiet')).toHaveLength(1);
  expect(sums[0]).toMatchObject({ source: 'flood', reason: 'token_invalid', count: 4000 });
  expect(sums.reduce((total, { count }) => total + count, refused.length)).toBe(39_001);
});
