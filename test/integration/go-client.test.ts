import { beforeAll, expect, test } from 'vitest';
import { API } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { buildGo, checkWithGo } from '../support/interop.js';
import { cacerts, makeCa, openssl } from '../support/openssl.js';

const SHAPES = ['istio-agent RSA-2048', 'istio-agent P-256', 'istio-agent P-384', 'ztunnel'];

const startFrom = (files) => startEmbedded({ authority: { mode: 'intermediate', directory: scratch(files) } });

async function expectAccepted(ca, elements) {
  const replies = await checkWithGo(ca);
  expect(replies.map(({ shape, certChain }) => [shape, certChain.length])).toEqual(SHAPES.map((s) => [s, elements]));
}

beforeAll(() => buildGo('client'));

test.each(['P-256', 'P-384', 'RSA-2048'])('go-spiffe and zlint accept leaves under a %s root', async (keyType) => {
  await expectAccepted(await startEmbedded({ authority: { mode: 'self-signed', keyType } }), 2);
});

test('they accept leaves under a delegated issuer', async () => {
  await expectAccepted(await startEmbedded({ authority: { mode: 'self-signed', signing: 'delegated' } }), 3);
});

test('they accept two intermediates of mixed key types, and a second root', async () => {
  const ca = makeCa({ keyType: 'RSA-2048' }, makeCa({ keyType: 'P-384' }, makeCa()));
  await expectAccepted(await startFrom({ ...cacerts(ca), 'root-cert.pem': makeCa().root + ca.root }), 4);
});

test("Go, which compares names as bytes, accepts a leaf when the CA's subject is a PrintableString", async () => {
  const { key } = makeCa();
  const cwd = scratch({ key, config: '[req]\ndistinguished_name=dn\nstring_mask=default\n[dn]\n' });
  const extensions = ['basicConstraints=critical,CA:TRUE', 'keyUsage=critical,keyCertSign'];
  const request = ['req', '-x509', '-config', 'config', '-key', 'key', '-subj', '/CN=Printable', '-set_serial', '1'];
  const cert = openssl([...request, ...extensions.flatMap((line) => ['-addext', line])], { cwd });
  expect(openssl(['asn1parse'], { input: cert })).toContain('PRINTABLESTRING');
  await expectAccepted(await startFrom(cacerts({ key, cert, chain: '', root: cert })), 2);
});

test('the Go client notices a refusal, the wrong identity, an unknown server and a lint', async () => {
  const ca = await startEmbedded();
  await expect(checkWithGo(ca, { token: 'guess' })).rejects.toThrow('code = Unauthenticated');
  await expect(checkWithGo(ca, { id: API })).rejects.toThrow(`not ${API}`);
  await expect(checkWithGo(ca, { roots: makeCa().root })).rejects.toThrow('unknown authority');
  const sloppy = makeCa({ extensions: ['basicConstraints=CA:TRUE', 'keyUsage=critical,keyCertSign'] });
  await expect(checkWithGo(await startFrom(cacerts(sloppy)))).rejects.toThrow('e_basic_constraints_not_critical');
});
