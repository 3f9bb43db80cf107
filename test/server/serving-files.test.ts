import { once } from 'node:events';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { expect, test } from 'vitest';
import { readCertificates } from '../../src/pki/certificate.js';
import { DAY } from '../../src/runtime/time.js';
import { fromFiles } from '../../src/server/serving-files.js';
import { WEB } from '../support/castellan.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock, startEmbedded } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { startSigner } from '../support/signer.js';

const issuer = makeCa({}, makeCa());
const serving = (extensions = ['subjectAltName=IP:127.0.0.1']) => makeCa({ days: 30, extensions }, issuer);

function filesOf(chain: string, key: string) {
  const directory = scratch({ 'tls.crt': chain, 'tls.key': key });
  return { directory, certificate: { chain: join(directory, 'tls.crt'), key: join(directory, 'tls.key') } };
}

async function presented(address: string) {
  const socket = connect({
    host: '127.0.0.1',
    port: Number(address.split(':')[1]),
    ca: issuer.root,
    ALPNProtocols: ['h2'],
  });
  await once(socket, 'secureConnect');
  const pem = socket.getPeerX509Certificate().toString();
  socket.destroy();
  return pem;
}

test('an RA starts on files while its upstream is down, follows them, and keeps the last good pair', async () => {
  const [first, second, clock] = [serving(), serving(), movableClock()];
  const { directory, certificate } = filesOf(first.chain, first.key);
  const signer = await startSigner(clock, issuer);
  signer.status = 503;
  const ca = await startEmbedded({ authority: signer.ra, server: { certificate } }, { clock });
  await expect.poll(async () => (await ca.get('/readyz')).status).toBe(503);
  signer.status = 200;
  expect((await ca.request()).id).toBe(WEB);

  writeFiles(directory, { 'tls.key': second.key });
  await expect.poll(() => ca.metric('castellan_problem{topic="serving-certificate"}')).toBe(1);
  expect(await presented(ca.address)).toBe(first.cert);
  writeFiles(directory, { 'tls.crt': second.chain });
  await expect.poll(() => presented(ca.address)).toBe(second.cert);
});

test('a chain in any order, with CRLF, a BOM and stray text, is served clean', async () => {
  const { cert, key, chain } = serving();
  const messy = `\uFEFFBag Attributes\n${issuer.cert}${makeCa().cert}${cert.trim()}`.replaceAll('\n', '\r\n');
  expect(await fromFiles(filesOf(messy, key).certificate, Date.now)()).toMatchObject({
    cert: chain,
    notAfter: readCertificates(cert)[0].notAfter,
  });
});

test.each([
  ['has expired', undefined, 31 * DAY, /expired at/],
  ['is not valid yet', undefined, -DAY, /not valid until/],
  ['names no host', ['basicConstraints=CA:FALSE'], 0, /no DNS name/],
  ['is only for clients', ['subjectAltName=DNS:a', 'extendedKeyUsage=clientAuth'], 0, /not for serverAuth/],
])('a certificate that %s is refused', async (_what, extensions, offset, message) => {
  const { chain, key } = serving(extensions);
  await expect(fromFiles(filesOf(chain, key).certificate, () => Date.now() + offset)()).rejects.toThrow(message);
});
