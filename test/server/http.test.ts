import { beforeAll, expect, test } from 'vitest';
import { WEB } from '../support/castellan.js';
import { startEmbedded } from '../support/embedded.js';
import { certificateOf } from '../support/pki.js';
import { bearer, createCertificate, dial } from '../support/wire.js';

let ca;
beforeAll(async () => {
  ca = await startEmbedded();
});

test('a working CA is healthy and ready, and gives its roots', async () => {
  for (const path of ['/healthz', '/readyz', '/readyz?verbose']) expect((await ca.get(path)).status).toBe(200);
  const bundle = await ca.get('/bundle.pem');
  expect(bundle.headers.get('content-type')).toBe('application/x-pem-file');
  expect(await bundle.text()).toBe((await ca.request()).roots[0].pem);
});

test('other paths and methods are refused, and the path is not echoed', async () => {
  const missing = await ca.get('/constructor');
  expect([missing.status, await missing.text()]).toEqual([404, expect.not.stringContaining('constructor')]);
  expect((await fetch(`http://${ca.httpAddress}/readyz`, { method: 'POST' })).status).toBe(405);
});

test("requests are counted under istiod's names and by reason, with no identity in any label", async () => {
  const counted = await startEmbedded();
  const session = await dial(counted);
  await createCertificate(session);
  await createCertificate(session);
  await createCertificate(session, {}, bearer('guess'));
  await createCertificate(session, { csr: 'junk' });
  const metrics = await counted.text('/metrics');
  expect(metrics.split('\n')).toEqual(
    expect.arrayContaining([
      'citadel_server_csr_count 4',
      'citadel_server_success_cert_issuance_count 2',
      'citadel_server_authentication_failure_count 1',
      'citadel_server_csr_parsing_err_count 1',
      'citadel_server_csr_sign_err_count{error="CSR_ERROR"} 1',
      'castellan_issued_total{verifier="static-token"} 2',
      'castellan_refusals_total{kind="unauthenticated",reason="credential_unknown"} 1',
      'castellan_refusals_total{kind="invalid",reason="csr_invalid"} 1',
      'castellan_request_duration_seconds_count 4',
      'castellan_ready 1',
    ]),
  );
  for (const text of [WEB, 'web-token', 'guess']) expect(metrics).not.toContain(text);
});

test("the root's expiry is a gauge", async () => {
  const { name, serial, notAfter } = certificateOf(ca.roots());
  const own = `castellan_ca_certificate_expiry_timestamp_seconds{role="root",subject="${name}",serial="${serial}"}`;
  for (const sample of [own, 'citadel_server_root_cert_expiry_timestamp']) {
    expect(await ca.metric(sample)).toBe(notAfter / 1000);
  }
});

test.each(['server', 'http'])('a %s port that is taken stops the start, and names the setting', async (section) => {
  const listen = section === 'server' ? ca.address : ca.httpAddress;
  await expect(startEmbedded({ [section]: { listen } })).rejects.toThrow(`change ${section}.listen`);
});
