import { mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { status } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { localIssuer } from '../../../src/ca/issuers/local-issuer.js';
import { directorySource } from '../../../src/ca/sources/directory.js';
import { DAY, HOUR } from '../../../src/runtime/time.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, startEmbedded, testContext } from '../../support/embedded.js';
import { CA_EXTENSIONS, cacerts, makeCa, openssl } from '../../support/openssl.js';
import { certificateOf } from '../../support/pki.js';
import { createCertificate, dial, health } from '../../support/wire.js';

const root = makeCa();
const otherRoot = makeCa().root;
const [first, second, third] = [100, 200, 300].map((days) => makeCa({ days }, root));
const tlsLayout = ({ key, chain, root: roots }) => ({ 'tls.key': key, 'tls.crt': chain, 'ca.crt': roots });

const start = (directory, extensions = {}, more = {}) =>
  startEmbedded({ authority: { mode: 'intermediate', directory, ...more } }, extensions);
const signerOf = async (ca) => (await ca.request()).chain[1].pem;
const problem = (ca) => ca.metric('castellan_problem{topic="authority.source"}');

/** The files reach the record in one tick, and the record reaches the signer in the next. */
async function reload(ca) {
  await ca.tick();
  await ca.tick();
}

/** Updates `directory` as the kubelet updates a Secret volume. */
function project(directory, version, files) {
  writeFiles(join(directory, version), files);
  symlinkSync(version, join(directory, '..data_tmp'));
  renameSync(join(directory, '..data_tmp'), join(directory, '..data'));
}

test.each([
  ['cacerts', cacerts],
  ['TLS', tlsLayout],
])('each symlink swap in the %s layout reaches leaves, the serving certificate and metrics', async (_name, layout) => {
  const directory = scratch();
  project(directory, '..100', layout(first));
  for (const name of Object.keys(layout(first))) symlinkSync(join('..data', name), join(directory, name));
  const ca = await start(directory);
  expect(await signerOf(ca)).toBe(first.cert);

  for (const [i, next] of [second, third].entries()) {
    project(directory, `..${i}`, layout(next));
    await reload(ca);
    expect(await signerOf(ca)).toBe(next.cert);
    expect(await ca.metric('citadel_server_cert_chain_expiry_timestamp')).toBe(
      certificateOf(next.cert).notAfter / 1000,
    );
  }
  const servedUnder = async () => (await dial(ca)).socket.getPeerCertificate().issuer.CN;
  await expect.poll(servedUnder).toBe(certificateOf(third.cert).name.split('CN=')[1]);
  expect(await ca.text('/metrics')).not.toContain(certificateOf(first.cert).serial);
});

test('a key that arrives before its certificate keeps the old pair, until the rest comes', async () => {
  const directory = scratch(cacerts(first));
  const ca = await start(directory);
  writeFiles(directory, { 'ca-key.pem': second.key });
  await reload(ca);
  expect(await problem(ca)).toBe(1);
  expect(await signerOf(ca)).toBe(first.cert);
  expect((await ca.get('/readyz')).status).toBe(200);
  writeFiles(directory, cacerts(second));
  await reload(ca);
  expect(await signerOf(ca)).toBe(second.cert);
  expect(await problem(ca)).toBeUndefined();
});

test('an emptied root file is never served, and a change to that file alone is', async () => {
  const directory = scratch(cacerts(first));
  const ca = await start(directory);
  writeFiles(directory, { 'root-cert.pem': '' });
  await reload(ca);
  expect(await problem(ca)).toBe(1);
  expect((await ca.request()).roots.map(({ pem }) => pem)).toEqual([root.cert]);
  writeFiles(directory, { 'root-cert.pem': root.cert + otherRoot });
  await reload(ca);
  expect(await ca.text('/bundle.pem')).toBe(root.cert + otherRoot);
  expect((await ca.request()).roots).toHaveLength(2);
});

test('a root file caught between two of its blocks is not taken for a change', async () => {
  const whole = { ...cacerts(first), 'root-cert.pem': root.cert + otherRoot };
  const directory = scratch(whole);
  const source = directorySource({ directory }, async (bundle) => localIssuer(bundle), testContext());
  const snapshot = await source.snapshot();
  writeFiles(directory, { 'root-cert.pem': root.cert });
  expect(await source.snapshot()).toBe(snapshot);
  writeFiles(directory, whole);
  expect(await source.snapshot()).toBe(snapshot);
  expect(await source.snapshot()).toBe(snapshot);
});

test('a directory that disappears leaves the CA signing', async () => {
  const directory = scratch(cacerts(first));
  const ca = await start(directory);
  rmSync(directory, { recursive: true });
  await reload(ca);
  expect(await problem(ca)).toBe(1);
  expect(await signerOf(ca)).toBe(first.cert);
});

test('files that are missing or unreadable stop the start, and no self-signed root stands in', async () => {
  const directory = join(scratch(), 'cacerts');
  await expect(start(directory)).rejects.toThrow(`${directory}/ca-cert.pem is missing`);
  mkdirSync(join(directory, 'ca-key.pem'), { recursive: true });
  await expect(start(directory)).rejects.toThrow(`cannot read ${directory}/ca-key.pem`);
});

test('an encrypted key opens with a passphrase from a file', async () => {
  const key = openssl(['pkey', '-aes256', '-passout', 'pass:sesame'], { input: first.key });
  const directory = scratch({ ...cacerts({ ...first, key }), passphrase: 'sesame\n' });
  expect(await signerOf(await start(directory, {}, { passphrase: { file: join(directory, 'passphrase') } }))).toBe(
    first.cert,
  );
});

test("name constraints that rule out the server's own names stop the start", async () => {
  const constrained = makeCa({ extensions: [...CA_EXTENSIONS, 'nameConstraints=permitted;DNS:example.org'] }, root);
  await expect(start(scratch(cacerts(constrained)))).rejects.toThrow('do not allow localhost');
});

test('leaves shorten to the first expiry in the chain; after it the CA refuses and is unready, until renewed', async () => {
  const expiring = makeCa({ days: 2 }, root);
  const directory = scratch(cacerts(makeCa({}, expiring)));
  const clock = movableClock();
  const ca = await start(directory, { clock });
  const session = await dial(ca);

  clock.advance(2 * DAY - HOUR);
  const { certChain } = await createCertificate(session, { validityDuration: '86400' });
  expect(certificateOf(certChain[0]).notAfter).toBe(certificateOf(expiring.cert).notAfter);
  expect(await ca.metric('castellan_signing_seconds_left')).toBeLessThanOrEqual(3600);

  clock.advance(HOUR);
  expect(await createCertificate(session)).toMatchObject({ code: status.UNAVAILABLE, reason: 'ca_not_ready' });
  const unready = await ca.get('/readyz');
  expect([unready.status, await unready.text()]).toEqual([503, 'the CA certificate has expired\n']);
  expect((await ca.get('/healthz')).status).toBe(200);
  await reload(ca);
  expect(await health(session)).toBe('NOT_SERVING');

  writeFiles(directory, cacerts(first));
  await reload(ca);
  expect(await health(session)).toBe('SERVING');
  expect((await createCertificate(session)).certChain[1]).toBe(first.cert);
});
