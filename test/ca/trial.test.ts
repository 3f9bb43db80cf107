import { describe, expect, test } from 'vitest';
import { localIssuer } from '../../src/ca/issuers/local-issuer.js';
import { tryIssuer } from '../../src/ca/trial.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { parseSpiffeId } from '../../src/pki/spiffe-id.js';
import { DAY } from '../../src/runtime/time.js';
import { CA_EXTENSIONS, makeCa, type TestCa } from '../support/openssl.js';
import { bundleOf } from '../support/pki.js';

const id = parseSpiffeId('spiffe://cluster.local/trial');
const root = makeCa({ name: 'Root' });
const mesh = makeCa({ days: 300 }, root);
const stranger = makeCa();
// Its authority key identifier names the serial number that the root had before it was renewed.
const outdated = {
  ...makeCa({ extensions: [...CA_EXTENSIONS, 'authorityKeyIdentifier=keyid,issuer:always'] }, root),
  root: makeCa({ name: 'Root', key: root.key }).cert,
};

function trial(ca: TestCa, ahead: number, { roots = ca.root, anchors = ca.root } = {}) {
  const trust = { roots: readCertificates(roots), anchors: readCertificates(anchors) };
  return tryIssuer(localIssuer(bundleOf(ca)), { ...trust, id, hosts: ['localhost'], clock: () => Date.now() + ahead });
}

describe.each([0, 30 * DAY])('with our clock %d ms ahead of the one that OpenSSL reads', (ahead) => {
  test('a root and an intermediate pass', async () => {
    await expect(trial(root, ahead)).resolves.toBeUndefined();
    await expect(trial(mesh, ahead, { roots: stranger.cert + root.cert })).resolves.toBeUndefined();
  });

  test('a root need not be self-signed', async () => {
    await expect(trial({ ...makeCa({}, mesh), root: mesh.cert }, ahead)).resolves.toBeUndefined();
  });

  test('a trust bundle without the root fails', async () => {
    await expect(trial(mesh, ahead, { roots: stranger.cert })).rejects.toThrow(
      'no issuer is found in the trust bundle',
    );
  });

  test('a root that is only passed on does not count', async () => {
    const trust = { roots: root.cert + stranger.cert, anchors: stranger.cert };
    await expect(trial(mesh, ahead, trust)).rejects.toThrow('not among the trusted roots');
  });

  test('a fault that only the handshake finds is given with its remedy', async () => {
    await expect(trial(outdated, ahead)).rejects.toThrow(/OpenSSL: unable to get.*with the key identifier alone/);
  });
});

test('a chain that has expired by our clock fails, though OpenSSL would take it', async () => {
  await expect(trial(mesh, 301 * DAY)).rejects.toThrow("the CA's chain expired at");
});

test('a chain that is not yet valid by our clock fails', async () => {
  await expect(trial(mesh, -DAY)).rejects.toThrow('is not valid until');
});
