import { generateKeyPairSync } from 'node:crypto';
import { expect, test } from 'vitest';
import { createClient, requestSvid } from '../../src/index.js';
import { startEmbedded } from '../support/embedded.js';

test('a CA under other roots is named as such, with no advice to use the system roots', async () => {
  const [ca, stranger] = await Promise.all([startEmbedded(), startEmbedded()]);
  const client = createClient({ server: stranger.address, roots: ca.roots() });
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  const refusal = await requestSvid(client, privateKey).catch((error) => error);
  client.close();
  expect(refusal.reason).toBe('unreachable');
  expect(refusal.message).toContain('its certificate is not under the roots that we trust');
  expect(refusal.message).not.toContain('system');
});
