import { describe, expect, test } from 'vitest';
import { readCaFiles } from '../../../src/ca/sources/ca-files.js';
import { hex } from '../../../src/pki/der.js';
import { writePrivateKey } from '../../../src/pki/signer.js';
import { explain } from '../../../src/runtime/errors.js';
import { DAY } from '../../../src/runtime/time.js';
import { caNamed, certify, integer } from '../../support/chains.js';
import { scratch } from '../../support/directory.js';
import { CA_EXTENSIONS, cacerts, makeCa, openssl, opensslKey } from '../../support/openssl.js';
import { certificateOf, derOf } from '../../support/pki.js';

const root = makeCa({ name: 'Root' });
const upper = makeCa({ name: 'Upper' }, root);
const ca = makeCa({ name: 'Signer' }, upper);
const stranger = makeCa({ name: 'Stranger' });
const files = cacerts(ca);

const read = (given, options = {}) =>
  readCaFiles(given, { origin: 'cacerts', trustDomain: 'cluster.local', now: Date.now(), ...options });

/** The chain and the trust bundle that would be served. */
function served(given, options = {}) {
  const { intermediates, roots } = read(given, options);
  return [intermediates, roots].map((certificates) => certificates.map(({ pem }) => pem));
}

function complaint(given, options = {}) {
  try {
    read(given, options);
  } catch (error) {
    return explain(error);
  }
  return 'nothing';
}

const EXPECTED = [[ca.cert, upper.cert], [root.cert]];
const tls = (chain, roots) => ({ 'tls.key': ca.key, 'tls.crt': chain, 'ca.crt': roots });

test.each([
  ["Istio's layout", files],
  ['a chain without the root', { ...files, 'cert-chain.pem': ca.chain }],
  ['a chain without the signer', { ...files, 'cert-chain.pem': upper.cert }],
  ['a chain in reverse, with repeats', { ...files, 'cert-chain.pem': root.cert + upper.cert + ca.chain }],
  ['a stranger in the chain', { ...files, 'cert-chain.pem': stranger.cert + ca.chain }],
  ['an empty chain file', { ...files, 'ca-cert.pem': upper.cert + ca.cert, 'cert-chain.pem': '\n' }],
  ['no chain file', { ...files, 'ca-cert.pem': ca.chain, 'cert-chain.pem': undefined }],
  ['the whole chain in the root file', { ...files, 'root-cert.pem': ca.chain + root.cert }],
  [
    'the key and the certificate in one file',
    { ...files, 'ca-key.pem': ca.cert + ca.key, 'ca-cert.pem': ca.key + ca.cert },
  ],
  ["cert-manager's layout", tls(ca.chain, root.cert)],
  ['intermediates in ca.crt', tls(ca.cert, upper.cert + root.cert)],
  ['both layouts, of which istiod too takes the second', { ...cacerts(stranger), ...tls(ca.chain, root.cert) }],
])('%s gives each intermediate once and in order, and only the root as a root', (_case, given) => {
  expect(served(given)).toEqual(EXPECTED);
});

test('a root that signs for itself has no intermediates, and other roots are passed on', () => {
  const roots = stranger.cert + root.cert;
  expect(served({ ...cacerts(root), 'root-cert.pem': roots })).toEqual([[], [stranger.cert, root.cert]]);
});

const SAVED_AS = [
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['CR', (text) => text.replaceAll('\n', '\r')],
  ['a byte order mark', (text) => `\uFEFF${text}`],
  ['no final newline', (text) => text.trimEnd()],
  ['blocks run together', (text) => text.replaceAll('-\n-', '--')],
  ['white space at the end', (text) => `${text} \n\t\n\n`],
  ['indentation and trailing spaces', (text) => text.replace(/^.+$/gm, '    $& ')],
  ['a blank line after each line', (text) => text.replaceAll('\n', '\n\n')],
  ['everything on one line', (text) => text.replaceAll('\n', ' ')],
  ['a comment before each block', (text) => text.replaceAll('-----BEGIN', '# Zürich, 2024\n$&')],
];

test.each(SAVED_AS)('files with %s give the same bytes as clean ones', (_case, save) => {
  const saved = Object.fromEntries(Object.entries(files).map(([name, text]) => [name, save(text)]));
  expect(served(saved)).toEqual(EXPECTED);
});

test('the Bag Attributes of a PKCS#12 export are not passed on', () => {
  const cwd = scratch({ key: ca.key, chain: ca.chain + root.cert });
  openssl(['pkcs12', '-export', '-inkey', 'key', '-in', 'chain', '-passout', 'pass:', '-out', 'p12'], { cwd });
  const dump = openssl(['pkcs12', '-in', 'p12', '-passin', 'pass:', '-nodes'], { cwd });
  expect(dump).toContain('Bag Attributes');
  expect(served(Object.fromEntries(Object.keys(files).map((name) => [name, dump])))).toEqual(EXPECTED);
});

describe('keys', () => {
  const rsa = makeCa({ keyType: 'RSA-2048' }, root);
  const convert = ({ key }, ...args) => openssl(['pkey', ...args], { input: key });
  const locked = ['-aes256', '-passout', 'pass:sesame'];

  test.each([
    ['SEC1', ca, convert(ca, '-traditional')],
    ['SEC1 after EC PARAMETERS', ca, openssl(['ecparam', '-name', 'prime256v1']) + convert(ca, '-traditional')],
    ['PKCS#1', rsa, convert(rsa, '-traditional')],
    ['PKCS#8 RSA', rsa, rsa.key],
    ['PKCS#8 followed by its text', ca, convert(ca, '-text')],
  ])('%s loads', (_case, { cert, ...rest }, key) => {
    expect(read(cacerts({ ...rest, cert, key })).signer.publicKey.equals(certificateOf(cert).publicKey)).toBe(true);
  });

  test.each([
    ['PKCS#8', convert(ca, ...locked)],
    ['SEC1', convert(ca, '-traditional', ...locked)],
  ])('an encrypted %s key opens with its passphrase, and says so without', (_case, key) => {
    for (const [, save] of SAVED_AS) {
      expect(served({ ...files, 'ca-key.pem': save(key) }, { passphrase: 'sesame' })).toEqual(EXPECTED);
    }
    const given = { ...files, 'ca-key.pem': key };
    expect(complaint(given)).toBe('cacerts/ca-key.pem cannot be used: the key is encrypted; set its passphrase');
    expect(complaint(given, { passphrase: 'wrong' })).toMatch(/the passphrase does not open the key$/);
  });

  test.each([
    ['PKCS#8', ['pkcs8', '-topk8', '-v1', 'PBE-MD5-DES']],
    ['SEC1', ['ec', '-des']],
  ])('a %s key under DES is refused for its cipher, and not for its passphrase', (_case, args) => {
    const legacy = ['-provider', 'legacy', '-provider', 'default', '-passout', 'pass:sesame'];
    const given = { ...files, 'ca-key.pem': openssl([...args, ...legacy], { input: ca.key }) };
    expect(complaint(given, { passphrase: 'sesame' })).toMatch(/cipher that is too old.*openssl pkey/);
  });

  test('a key that does not match is refused with both key types', () => {
    expect(complaint({ ...cacerts(rsa), 'ca-key.pem': ca.key })).toBe(
      'cacerts/ca-key.pem does not match ca-cert.pem (key is P-256, certificate is RSA-2048); copy both from the same CA',
    );
  });
});

const withFile = (name, text) => () => ({ ...files, [name]: text });
const withRoot = (added) => withFile('root-cert.pem', root.cert + added.toString());
const signer = (options, parent = root) => cacerts(makeCa({ key: ca.key, ...options }, parent));
const extended = (line) => () => signer({ extensions: [...CA_EXTENSIONS, line] });

test.each([
  ['no files', () => ({}), /cacerts\/ca-cert.pem is missing; supply .* or tls.crt, tls.key and ca.crt/],
  ['no ca.crt', () => tls(ca.chain, undefined), 'cacerts/ca.crt is missing'],
  ['an empty root file', withFile('root-cert.pem', ''), /root-cert.pem .* no PEM certificate/],
  [
    'a root file cut short',
    withFile('root-cert.pem', root.cert + stranger.cert.slice(0, 200)),
    /root-cert.pem .* cut short/,
  ],
  ['a root added as UTF-16', withRoot(Buffer.from(stranger.cert, 'utf16le')), /root-cert.pem .* holds UTF-16/],
  ['a root added as DER', withRoot(derOf(stranger.cert)), /root-cert.pem .* holds binary DER/],
  ['a root added in base64', withRoot(Buffer.from(stranger.cert).toString('base64')), /itself in base64/],
  ['a root added with dashes', withRoot(stranger.cert.replaceAll('-----', '—–')), /lines are missing or damaged/],
  ['a root added as CMS', withRoot(stranger.cert.replaceAll('CERTIFICATE', 'CMS')), /CMS block; convert/],
  ['an OpenSSH key', withFile('ca-key.pem', ca.key.replaceAll('PRIVATE', 'OPENSSH PRIVATE')), /OpenSSH's format/],
  ['DER', withFile('ca-cert.pem', derOf(ca.cert).toString()), /ca-cert.pem .* save it as PEM/],
  ['UTF-16', withFile('ca-key.pem', Buffer.from(ca.key, 'utf16le').toString()), /ca-key.pem .* in plain text/],
  ['a key cut short', withFile('ca-key.pem', ca.key.slice(0, 150)), /ca-key.pem .* cut short/],
  ['two keys', withFile('ca-key.pem', ca.key + root.key), /ca-key.pem .* 2 private keys/],
  ['an Ed25519 key', () => signer({ key: opensslKey('Ed25519') }), /ca-key.pem .* Ed25519; use P-256/],
  ['a gap in the chain', withFile('cert-chain.pem', ca.cert), /"O=Example, CN=Upper".* in cert-chain.pem/],
  ['the wrong root', withFile('root-cert.pem', stranger.cert), /CN=Root.* its root in root-cert.pem/],
  [
    'a root of the same name and another key',
    () => withFile('root-cert.pem', makeCa({ name: 'Root' }).cert)(),
    'whose key is not among',
  ],
  ['a leaf', () => signer({ extensions: ['basicConstraints=CA:FALSE'] }), /ca-cert.pem .* CA:TRUE/],
  ['no keyCertSign', () => signer({ extensions: [CA_EXTENSIONS[0], 'keyUsage=cRLSign'] }), 'lacks keyCertSign'],
  [
    'no room under the root',
    () => signer({}, makeCa({ extensions: ['basicConstraints=CA:TRUE,pathlen:0'] })),
    'path length',
  ],
  ['a signature with SHA-1', () => signer({ args: ['-sha1'] }), 'SHA-1'],
  ['a weak root', () => signer({}, makeCa({ keyType: 'RSA-1024' })), 'has 1024 bits'],
  ['a CA for servers only', extended('extendedKeyUsage=serverAuth'), 'both serverAuth and clientAuth'],
  ['a CA for any usage', extended('extendedKeyUsage=anyExtendedKeyUsage'), 'does not count anyExtendedKeyUsage'],
  ['an unknown critical extension', extended('2.999.4000=critical,DER:0500'), 'Go refuses (2.999.4000)'],
  ['a critical issuerAltName', extended('issuerAltName=critical,DNS:ca.example'), 'Go refuses (issuerAltName)'],
  ['a constraint to another trust domain', extended('nameConstraints=permitted;URI:other.org'), 'do not allow'],
  [
    'a URI constraint with a scheme',
    extended('nameConstraints=permitted;URI:spiffe://cluster.local/ns'),
    'no scheme or path',
  ],
])('a set with %s is refused with the cause', (_case, make, message) => {
  const text = complaint(make());
  expect(text).toMatch(message);
  expect(text).not.toContain(ca.key.split('\n')[2]);
});

test('a CA that has expired, or is not valid yet, is refused with the date', () => {
  expect(complaint(files, { now: Date.now() + 4000 * DAY })).toMatch(/CN=Signer" expired at 2\d{3}-/);
  expect(complaint(files, { now: Date.now() - DAY })).toMatch(/CN=Signer" is not valid until 2\d{3}-/);
});

test('a root file holds at most 32 roots', () => {
  const der = derOf(stranger.cert);
  const roots = Array.from({ length: 32 }, (_, i) => Buffer.concat([der.subarray(0, -1), Buffer.of(i)]));
  const pems = roots.map((one) => `-----BEGIN CERTIFICATE-----${one.toString('base64')}-----END CERTIFICATE-----`);
  expect(complaint({ ...files, 'root-cert.pem': root.cert + pems.join('') })).toMatch('33 roots; at most 32');
});

test('of a certificate and its renewal, the one that lasts longer is used, at every level', () => {
  const [oldRoot, oldUpper, oldCa] = [
    makeCa({ name: 'Root', key: root.key, days: 1 }),
    makeCa({ name: 'Upper', key: upper.key, days: 1 }, root),
    makeCa({ name: 'Signer', key: ca.key, days: 1 }, upper),
  ].map(({ cert }) => cert);
  const given = tls(oldCa + oldUpper + ca.chain, oldRoot + root.cert);
  for (const now of [Date.now(), Date.now() + 2 * DAY]) {
    expect(read(given, { now }).path.map(({ pem }) => pem)).toEqual([ca.cert, upper.cert, root.cert]);
  }
});

test.each([
  ['a URI constraint', extended('nameConstraints=permitted;URI:cluster.local'), 'ztunnel'],
  ['no authority key identifier', extended('authorityKeyIdentifier=none'), 'Python 3.13'],
  ['no key usage', () => signer({ extensions: [CA_EXTENSIONS[0]] }), 'no key usage'],
  ['an intermediate for a root', () => tls(ca.cert, upper.cert), 'not self-signed'],
])('a set with %s loads, with a warning about the peers that refuse it', (_case, make, warning) => {
  expect(read(make()).warnings).toEqual([expect.stringContaining(warning)]);
});

test('a sound set has no warnings', () => {
  expect(read(files).warnings).toEqual([]);
});

test.each([
  [
    'a negative serial number',
    { serial: hex('ff01') },
    /"CN=Signer" has a negative serial number, so Go .* will refuse/,
  ],
  [
    'a critical inhibitAnyPolicy',
    { extensions: { '2.5.29.54': { value: integer(0), critical: true } } },
    /critical inhibitAnyPolicy extension, so rustls-webpki \(ztunnel\) will refuse/,
  ],
])('a signer with %s loads, with a warning that names the peer', (_case, change, warning) => {
  const [signing, top] = [caNamed('Signer', change), caNamed('Root')];
  const given = { 'tls.key': writePrivateKey(signing.key), 'tls.crt': certify(signing, top), 'ca.crt': certify(top) };
  expect(read(given).warnings).toEqual([expect.stringMatching(warning)]);
});

test('a self-signed version 1 certificate is a root, and one that is not self-signed is no CA', () => {
  const [signing, top] = [caNamed('Signer'), caNamed('Root', { version: 1, extensions: false })];
  const given = { 'tls.key': writePrivateKey(signing.key), 'tls.crt': certify(signing, top), 'ca.crt': certify(top) };
  expect(read(given)).toMatchObject({ path: [{ version: 3 }, { version: 1 }], warnings: [] });
  expect(complaint({ ...given, 'ca.crt': certify(top, caNamed('Root')) })).toMatch('"CN=Root" is not a CA');
});

test.each([
  ['the root', 'Root', root],
  ['an intermediate', 'Upper', upper],
])('a cross-certificate of %s is dropped with a warning, unless it has expired', (_case, name, { key }) => {
  const cross = makeCa({ name, key, days: 1 }, stranger).cert;
  const given = { ...files, 'cert-chain.pem': ca.chain + cross };
  expect(served(given)).toEqual(EXPECTED);
  expect(read(given).warnings).toEqual([
    expect.stringContaining(`cross-certificate of "O=Example, CN=${name}" by "O=Example, CN=Stranger" is dropped`),
  ]);
  expect(read(given, { now: Date.now() + 2 * DAY }).warnings).toEqual([]);
});
