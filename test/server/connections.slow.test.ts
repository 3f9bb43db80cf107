import { once } from 'node:events';
import { connect as connectTcp } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { expect, test } from 'vitest';
import { parseAddress } from '../../src/runtime/address.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock, startEmbedded } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { derOf } from '../support/pki.js';
import { createCertificate, dial, health } from '../support/wire.js';

const closed = (emitter) => new Promise((resolve) => emitter.on('error', () => {}).on('close', resolve));

/** What the server presents, whatever its dates. */
async function presented(ca) {
  const session = await dial(ca, { rejectUnauthorized: false });
  const certificate = session.socket.getPeerCertificate();
  session.destroy();
  return certificate;
}

test('the server presents its ID and its names, and refuses old TLS', async () => {
  const ca = await startEmbedded({ server: { names: ['localhost', 'CA.example', '::1'] } });
  expect((await presented(ca)).subjectaltname).toBe(
    'URI:spiffe://cluster.local/castellan/server, DNS:localhost, DNS:ca.example, IP Address:0:0:0:0:0:0:0:1',
  );
  expect(await health(await dial(ca, { maxVersion: 'TLSv1.2' }))).toBe('SERVING');
  const old = { minVersion: 'TLSv1.1', maxVersion: 'TLSv1.1', ciphers: 'DEFAULT@SECLEVEL=0' };
  await expect(dial(ca, old)).rejects.toThrow('protocol version');
});

test('a connection that does not speak TLS is dropped, and the next is served', async () => {
  const ca = await startEmbedded();
  await closed(connectTcp(parseAddress(ca.address)).end('GET / HTTP/1.1\r\n\r\n').resume());
  expect((await ca.request()).id).toBe(WEB);
});

test('an idle connection is ended and gives up its place, even if the client never speaks or closes', async () => {
  const ca = await startEmbedded({ server: { maxConnectionIdle: '1s' }, limits: { connections: 1 } });
  const options = { ca: ca.roots(), ALPNProtocols: ['h2'], allowHalfOpen: true };
  const silent = connectTls({ ...parseAddress(ca.address), ...options });
  await once(silent.resume(), 'end');
  await expect.poll(async () => health(await dial(ca))).toBe('SERVING');
  silent.destroy();
});

test('an old connection is told to go away, and its call under way is answered', async () => {
  let goneAway;
  const verify = async () => void (await goneAway);
  const ca = await startEmbedded({ server: { maxConnectionAge: '2s' } }, { verifiers: [{ type: 'slow', verify }] });
  const session = await dial(ca);
  goneAway = once(session, 'goaway');
  expect(await createCertificate(session)).toMatchObject({ code: 0 });
  expect(String((await goneAway)[2])).toBe('max_age');
});

test('a connection past the limit is turned away until another has closed', async () => {
  const ca = await startEmbedded({ limits: { connections: 1 } });
  const first = await dial(ca);
  await expect(dial(ca)).rejects.toThrow(/ECONNRESET|disconnected/);
  first.destroy();
  await expect.poll(async () => health(await dial(ca))).toBe('SERVING');
});

test("a verifier is shown its own caller's whole chain, and a resumed session carries none over", async () => {
  const seen = [];
  const verify = async ({ certificates }) => void seen.push(certificates());
  const ca = await startEmbedded({}, { verifiers: [{ type: 'observer', verify }] });
  const issuer = makeCa({}, makeCa());
  const client = makeCa({ extensions: ['basicConstraints=CA:FALSE'] }, issuer);
  const tls12 = { maxVersion: 'TLSv1.2' };
  const certified = await dial(ca, { ...tls12, key: client.key, cert: client.chain });
  const anonymous = await dial(ca, { ...tls12, session: certified.socket.getSession() });
  for (const session of [certified, anonymous, certified]) await createCertificate(session);
  const chain = [client.cert, issuer.cert].map(derOf);
  expect(seen).toEqual([chain, [], chain]);
});

test('a header that is sent twice reaches a verifier as neither of its values', async () => {
  const seen = [];
  const verify = async ({ header }) => void seen.push(header('clusterid'));
  const session = await dial(await startEmbedded({}, { verifiers: [{ type: 'observer', verify }] }));
  await createCertificate(session, {}, { clusterid: ['east', 'west'] });
  expect(seen).toEqual(['east, west']);
});

test('the serving certificate is renewed at half life, and when the clock goes back', async () => {
  const clock = movableClock();
  const ca = await startEmbedded({}, { clock });
  const session = await dial(ca);
  const expiry = async () => Date.parse((await presented(ca)).valid_to);
  clock.advance(13 * HOUR);
  await expect.poll(expiry).toBeGreaterThan(clock() + 23 * HOUR);
  expect(await health(session)).toBe('SERVING');
  clock.advance(-13 * HOUR);
  await expect.poll(expiry).toBeLessThanOrEqual(clock() + DAY + HOUR);
});

test('renewal follows the lifetime that the serving certificate got, not the one asked for', async () => {
  const clock = movableClock();
  const directory = scratch(cacerts(makeCa({ days: 1 })));
  clock.advance(22 * HOUR);
  const ca = await startEmbedded({ authority: { mode: 'intermediate', directory } }, { clock });
  const { serialNumber } = await presented(ca);
  clock.advance(1.1 * HOUR);
  await expect.poll(async () => (await presented(ca)).serialNumber).not.toBe(serialNumber);
});
