import { generateKeyPairSync } from 'node:crypto';
import { expect, test } from 'vitest';
import { rotateJwtKey } from '../../src/admin/jwt.js';
import { readBundle } from '../../src/federation/bundle.js';
import { openPeers } from '../../src/federation/peer.js';
import { federationSettings } from '../../src/federation/settings.js';
import { openTestCore } from '../support/embedded.js';
import { startPartner } from '../support/federation.js';

test("a peer's JWT keys are followed, and another replica has them from the store", async () => {
  const partner = await startPartner({ jwt: { rules: [{ id: 'spiffe://partner.example/db', audiences: ['a'] }] } });
  const [core, { peers }] = [await openTestCore(), federationSettings.parse({ peers: [partner.peer] })];
  const [[fetching], [other]] = [openPeers(peers, core, () => []), openPeers(peers, core, () => [])];
  async function kidsAtOther() {
    await fetching.fetch().then(fetching.save).then(other.load);
    return other.jwtKeys().map(({ kid }) => kid);
  }
  const first = await kidsAtOther();
  const { signing, next } = await rotateJwtKey(partner.core, {});
  await partner.server.tick();
  expect([first, await kidsAtOther()]).toEqual([[signing], [signing, next.kid]]);
  await partner.restart({ jwt: {} });
  expect(await kidsAtOther()).toEqual([]);
});

test('of the jwt-svid entries in a bundle, only public RSA and ECDSA keys with a kid are kept', () => {
  const jwk = (type, options?) => generateKeyPairSync(type, options).privateKey.export({ format: 'jwk' });
  const good = { use: 'jwt-svid', ...jwk('ec', { namedCurve: 'P-521' }) };
  const keys = [
    { ...good, kid: 'good' },
    good,
    { ...good, kid: 'other use', use: 'sig' },
    { ...good, kid: 'off the curve', x: good.y },
    { use: 'jwt-svid', kid: 'secret', kty: 'oct', k: 'AAAA' },
    { use: 'jwt-svid', kid: 'Ed25519', ...jwk('ed25519') },
  ];
  const { jwtKeys } = readBundle(JSON.stringify({ keys }));
  expect(jwtKeys.map(({ kid, publicKey }) => [kid, publicKey.type])).toEqual([['good', 'public']]);
});
