import { status } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { rateLimit } from '../../src/issuance/rate-limit.js';
import { fairQueue } from '../../src/runtime/queue.js';
import { WEB } from '../support/castellan.js';
import { startEmbedded } from '../support/embedded.js';
import { bearer, createCertificate, dial } from '../support/wire.js';

function latch() {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  return { open, passed: () => opened };
}

test('an identity that has used its burst waits for its rate, and others are not held up', async () => {
  let now = Date.now();
  const session = await dial(await startEmbedded({ limits: { rate: 1, burst: 2 } }, { clock: () => now }));
  const codes = async (...tokens) =>
    (await Promise.all(tokens.map((token) => createCertificate(session, {}, bearer(token))))).map(({ code }) => code);
  expect(await codes('web-token', 'web-token')).toEqual([status.OK, status.OK]);
  expect(await createCertificate(session)).toMatchObject({ code: status.RESOURCE_EXHAUSTED, reason: 'rate_limited' });
  expect(await codes('api-token')).toEqual([status.OK]);
  now += 1000;
  expect(await codes('web-token', 'web-token')).toEqual([status.OK, status.RESOURCE_EXHAUSTED]);
});

test('neither a crowd of other identities nor a clock that goes back refills a bucket', () => {
  let now = 1_000_000;
  const count = rateLimit({ rate: 1, burst: 1 }, () => now);
  count('greedy');
  for (let i = 0; i < 5000; i++) count(`other ${i}`);
  now -= 60_000;
  expect(() => count('greedy')).toThrow('1 requests a second');
});

test('a full queue refuses at once, and what was waiting is still served', async () => {
  const { open, passed } = latch();
  const slow = { type: 'slow', verify: async () => ({ id: WEB, principal: 'slow', attributes: {}, admit: passed }) };
  const ca = await startEmbedded({ limits: { concurrency: 1, queue: 1 } }, { verifiers: [slow] });
  const session = await dial(ca);
  const held = [createCertificate(session), createCertificate(session)];
  await expect.poll(() => ca.metric('castellan_queue_length')).toBe(1);
  expect(await createCertificate(session)).toMatchObject({ code: status.RESOURCE_EXHAUSTED, reason: 'queue_full' });
  open();
  expect(await Promise.all(held)).toMatchObject([{ code: status.OK }, { code: status.OK }]);
  expect(await ca.metric('castellan_queue_length')).toBe(0);
});

test('identities are queued fairly, the longest queue sheds load, and a cancelled call is skipped', async () => {
  const queue = fairQueue({ concurrency: 1, capacity: 5 });
  const { open, passed } = latch();
  const order = [];
  let left = false;
  const join = (name) =>
    queue
      .run(
        name[0],
        () => left && name === 'c1',
        async () => void order.push(name),
      )
      .catch(({ reason }) => `${name} ${reason}`);
  const results = [queue.run('a', () => false, passed), ...['a1', 'a2', 'a3', 'a4', 'c1', 'b1'].map(join)];
  left = true;
  open();
  expect((await Promise.all(results)).filter(Boolean)).toEqual(['a4 queue_full', 'c1 cancelled']);
  expect(order).toEqual(['a1', 'b1', 'a2', 'a3']);
  expect(queue.waiting()).toBe(0);
});
