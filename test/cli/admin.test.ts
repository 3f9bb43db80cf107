import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { AUTHORITY_NAME, authorityRecords } from '../../src/ca/record.js';
import { encode, tagged } from '../../src/pki/der.js';
import { URI } from '../../src/pki/names.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { HOUR } from '../../src/runtime/time.js';
import { API, WEB, writeConfig } from '../support/castellan.js';
import { caNamed, certify, nameOf, sequence, text } from '../support/chains.js';
import { admin, adminJson, castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { openssl } from '../support/openssl.js';
import { certificateOf } from '../support/pki.js';

describe('with the server down', () => {
  const dataDir = scratch();
  const config = writeConfig({ dataDir });
  let root, web, api;

  beforeAll(async () => {
    const clock = movableClock();
    clock.advance(-HOUR);
    const ca = await startEmbedded({ dataDir }, { clock });
    const leaf = async (options) => (await ca.request(options)).chain[0];
    [web, api] = [await leaf({ token: 'web-token' }), await leaf({ token: 'api-token', keyType: 'P-384' })];
    root = certificateOf(ca.roots());
    await ca.stop();
  });

  test('certs list prints a table, and says when there is more', async () => {
    const { stdout, stderr } = await castellan(['certs', 'list', '--limit', '1', '--config', config]);
    expect(stdout).toMatch(new RegExp(`^SERIAL .*\n${api.serial}  ${API} .*\n$`));
    expect(stderr).toContain('raise --limit');
  });

  test('certs show takes a serial as OpenSSL prints it, and fails for one that is not there', async () => {
    const printed = openssl(['x509', '-noout', '-serial'], { input: web.pem });
    expect(await adminJson(config, 'certs', 'show', printed)).toMatchObject({ serial: web.serial, id: WEB });
    expect(await castellan(['certs', 'show', '01', '--config', config])).toMatchObject({
      code: 1,
      stdout: '',
      stderr: 'castellan: the ledger has no certificate with serial 01\n',
    });
  });

  test('status gives the root, and a horizon that covers every leaf', async () => {
    const status = await adminJson(config, 'status');
    expect(status).toMatchObject({
      mode: 'self-signed',
      phase: 'stable',
      roots: [{ sha256: root.fingerprint }],
      problems: [],
    });
    expect(Date.parse(status.horizon)).toBeGreaterThanOrEqual(api.notAfter);
  });

  test('bundle gives the roots as PEM or as a SPIFFE bundle, and finds its configuration in the environment', async () => {
    const env = { ...process.env, CASTELLAN_CONFIG: config };
    expect(await castellan(['bundle'], { env })).toEqual({ code: 0, stdout: root.pem, stderr: '' });
    expect(await adminJson(config, 'bundle')).toEqual({
      keys: [{ use: 'x509-svid', ...root.publicKey.export({ format: 'jwk' }), x5c: [root.der.toString('base64')] }],
      spiffe_sequence: 1,
      spiffe_refresh_hint: 300,
    });
  });

  test('check passes, and fails once the key is gone', async () => {
    expect(await admin(config, 'check')).toMatch(/^ok +trial leaf +issued, and completed a mutual TLS handshake$/m);
    rmSync(join(dataDir, 'keys'), { recursive: true });
    const { code, stdout, stderr } = await castellan(['check', '--json', '--config', config]);
    expect([code, JSON.parse(stdout).ok]).toEqual([1, false]);
    expect(stderr).toContain('cannot open the CA key');
  });
});

test('commands that only look create no root', async () => {
  const config = writeConfig();
  expect(await admin(config, 'check')).toContain('throwaway root');
  expect(await castellan(['status', '--config', config])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('no CA'),
  });
  expect(readdirSync(dirname(config))).toEqual(['castellan.yaml']);
});

test("check warns about a CA's flaws, and a name cannot drive the terminal", async () => {
  const onlyOurUris = sequence(encode(tagged(0), sequence(text(URI, 'cluster.local'))));
  const top = caNamed('Root');
  const signer = caNamed('', {
    subject: nameOf(text(12, 'Left\u202Eright', 'utf8')),
    extensions: { '2.5.29.30': { value: onlyOurUris } },
  });
  const [key, cert] = [writePrivateKey(signer.key), certify(signer, top)];
  const directory = scratch({ 'tls.key': key, 'tls.crt': cert, 'ca.crt': certify(top) });
  const output = await admin(writeConfig({ authority: { mode: 'intermediate', directory } }), 'check');
  expect(output).toMatch(/^warning .*Left\\u\{202e\}right.*ztunnel/m);
});

test('--version prints the version of the package', async () => {
  const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8'));
  expect(await castellan(['--version'])).toEqual({ code: 0, stdout: `${version}\n`, stderr: '' });
});

test.each([
  [['serv'], {}, 'Did you mean serve?'],
  [['certs', 'list', '--limit', '0'], {}, 'must be a whole number'],
  [['serve'], { trustdomain: 'a' }, 'did you mean trustDomain?'],
  [['token', 'create', '--id', 'spiffe://other.org/a'], {}, 'outside trust domain'],
])('%j with settings %j exits 2, and says why without a stack', async (args, settings, message) => {
  const { code, stdout, stderr } = await castellan([...args, '--config', writeConfig(settings)]);
  expect({ code, stdout, stderr }).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(message) });
  expect(stderr).not.toMatch(/^\s+at /m);
});

test('a store that has lost its CA record exits 3, and gets no new root', async () => {
  const dataDir = scratch();
  const config = writeConfig({ dataDir });
  await admin(config, 'token', 'create', '--id', WEB);
  const { store } = await openTestCore({ dataDir });
  const records = authorityRecords(store);
  await records.delete(await records.get(AUTHORITY_NAME));
  expect(await castellan(['serve', '--config', config])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining('castellan restore'),
  });
  expect(await records.get(AUTHORITY_NAME)).toBeUndefined();
});
