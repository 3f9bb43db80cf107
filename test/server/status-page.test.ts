import { expect, test } from 'vitest';
import { trackRates } from '../../src/server/status-page/rates.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';

test('the page shows the chain and the rotation, and no identity or outside asset', async () => {
  const ca = await startEmbedded({ authority: { signing: 'delegated' } });
  await ca.request();
  await (await openTestCore({ dataDir: ca.config.dataDir })).rotation.start();
  await expect.poll(() => ca.text('/')).toContain('Coming root');
  const page = await ca.text('/');
  for (const text of ['Delegated issuer', 'Signing root', 'publishing', 'switch in 1d']) expect(page).toContain(text);
  expect(page).not.toContain(WEB);
  expect(page).not.toMatch(/https?:|<script|PRIVATE/);
  expect((await fetch(`http://${ca.httpAddress}/`, { method: 'POST' })).status).toBe(405);
});

test('a subject stays text', async () => {
  const directory = scratch(cacerts(makeCa({ name: '<img src=x>' }, makeCa())));
  const page = await (await startEmbedded({ authority: { mode: 'intermediate', directory } })).text('/');
  expect(page).toContain('img src');
  expect(page).not.toContain('<img');
});

test('rates are over the last minute, and survive totals that fall', () => {
  let now = 0;
  const rates = trackRates(() => now);
  for (let n = 1; n <= 24; n++) {
    now += 5000;
    rates.sample({ issued: n <= 12 ? 500 * n : 6000 + 50 * (n - 12), refused: 5 * n });
  }
  expect(rates.recent()).toEqual({ issued: 10, refused: 1 });
  now += 5000;
  rates.sample({ issued: 0, refused: 0 });
  expect(rates.recent()).toEqual({ issued: 0, refused: 0 });
});
