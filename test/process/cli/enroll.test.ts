import { once } from 'node:events';
import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { connect, createServer } from 'node:tls';
import { describe, expect, test } from 'vitest';
import { API, admin, castellan, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { cacerts, makeCa, opensslVerify } from '../../support/openssl.js';

async function enrol(server, id) {
  const out = scratch();
  const token = await admin(server.config, 'token', 'create', '--id', id);
  expect(await castellan(['enroll', '--server', server.address, '--token', token, '--out', out])).toMatchObject({
    code: 0,
    stderr: '',
  });
  const [key, cert, ca] = ['key.pem', 'cert-chain.pem', 'root-cert.pem'].map((name) =>
    readFileSync(join(out, name), 'utf8'),
  );
  return { key, cert, ca, out };
}

describe.each([
  ['self-signed', () => ({})],
  ['intermediate', () => ({ authority: { mode: 'intermediate', directory: scratch(cacerts(makeCa({}, makeCa()))) } })],
])('in %s mode', (_mode, settings) => {
  test('two workloads enrol and complete a mutual TLS handshake', async () => {
    const server = await startServer(writeConfig(settings()));
    const [web, api] = await Promise.all([enrol(server, WEB), enrol(server, API)]);
    expect(opensslVerify(web.cert, web.ca, '-purpose', 'sslclient')).toBe('OK');
    expect(opensslVerify(api.cert, api.ca, '-purpose', 'sslserver')).toBe('OK');
    expect(statSync(join(web.out, 'key.pem')).mode & 0o777).toBe(0o600);

    const listener = createServer({ ...api, requestCert: true }).listen(0, '127.0.0.1');
    await once(listener, 'listening');
    const client = connect({
      ...web,
      host: '127.0.0.1',
      port: listener.address().port,
      checkServerIdentity: () => undefined,
    });
    const [[accepted]] = await Promise.all([once(listener, 'secureConnection'), once(client, 'secureConnect')]);
    expect(accepted.getPeerCertificate().subjectaltname).toBe(`URI:${WEB}`);
    expect(client.getPeerCertificate().subjectaltname).toBe(`URI:${API}`);
    client.destroy();
    listener.close();

    expect((await server.request({ identity: { key: web.key, chain: web.cert } })).id).toBe(WEB);
    expect(await server.stop()).toBe(0);
  });
});
