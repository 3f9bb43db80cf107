import { expect, test } from 'vitest';
import { readCertificates } from '../../src/pki/certificate.js';
import { buildPath, levelsLeft } from '../../src/pki/path.js';
import { caNamed, certify, nameOf, text, usualSignature } from '../support/chains.js';
import { CA_EXTENSIONS, makeCa, opensslVerify } from '../support/openssl.js';
import { certificateOf } from '../support/pki.js';

const root = makeCa({ name: 'Root' });
const leafOf = (ca, names = 'URI:spiffe://td/a') =>
  makeCa({ key: root.key, extensions: ['basicConstraints=CA:FALSE', `subjectAltName=${names}`] }, ca);
const withLength = (n) => ({ extensions: [`basicConstraints=critical,CA:TRUE,pathlen:${n}`, CA_EXTENSIONS[1]] });

function pathOf({ cert, chain, root: roots }) {
  const options = { intermediates: readCertificates(chain), roots: readCertificates(roots), at: Date.now() };
  return buildPath(certificateOf(cert), options);
}

test('a path is found through intermediates in any order, past strangers of the same name', () => {
  const upper = makeCa({ name: 'Upper' }, root);
  const lower = makeCa({}, upper);
  const leaf = leafOf(lower);
  const chain = makeCa({ name: 'Upper' }, root).cert + upper.cert + root.cert + lower.cert;
  expect(pathOf({ ...leaf, chain }).map(({ pem }) => pem)).toEqual([leaf.cert, lower.cert, upper.cert, root.cert]);
});

test.each([
  ['an issuer that is not a CA', () => leafOf(leafOf(root)), 'is not a CA'],
  ['a path that is too long', () => leafOf(makeCa({}, makeCa(withLength(0), root))), 'path length'],
  ['a missing issuer', () => ({ ...leafOf(makeCa({}, root)), chain: root.cert }), 'not among the trusted roots'],
  ['a root that the peer brought', () => ({ ...leafOf(makeCa({ name: 'Root' })), root: root.cert }), 'not among'],
  [
    'an untrusted leaf before a trusted intermediate',
    () => ({ ...makeCa({}, root), cert: leafOf(makeCa()).cert }),
    'not among the trusted roots',
  ],
])('%s is refused, as by OpenSSL', (_case, make, message) => {
  const leaf = make();
  expect(() => pathOf(leaf)).toThrow(message);
  expect(opensslVerify(leaf.cert + leaf.chain, leaf.root)).not.toBe('OK');
});

test.each([
  ['permitted;URI:td', 'URI:spiffe://td/a', true],
  ['permitted;URI:td', 'URI:spiffe://a.td/a', false],
  ['permitted;URI:.td', 'URI:spiffe://a.td/a', true],
  ['permitted;URI:.td', 'URI:spiffe://td/a', false],
  ['excluded;URI:td', 'URI:spiffe://td/a', false],
  ['permitted;DNS:example.org', 'DNS:A.Example.org', true],
  ['permitted;DNS:example.org', 'DNS:badexample.org', false],
  ['permitted;DNS:.example.org', 'DNS:example.org', false],
  ['permitted;DNS:example.org', 'URI:spiffe://td/a', true],
  ['permitted;IP:10.0.0.0/255.0.0.0', 'IP:10.1.2.3', true],
  ['permitted;IP:10.0.0.0/255.0.0.0', 'IP:11.1.2.3', false],
  ['permitted;IP:10.0.0.0/255.0.0.0', 'IP:::1', false],
])('constraint %s on %s gives %s, as with OpenSSL', (constraint, names, allowed) => {
  const extensions = [...CA_EXTENSIONS, `nameConstraints=critical,${constraint}`];
  const leaf = leafOf(makeCa({ key: root.key, extensions }, root), names);
  expect(opensslVerify(leaf.chain, leaf.root) === 'OK').toBe(allowed);
  if (allowed) expect(pathOf(leaf)).toHaveLength(3);
  else expect(() => pathOf(leaf)).toThrow('name constraints');
});

test('CAs that certify each other in a ring end the search', () => {
  const ring = ['A', 'B', 'C', 'D', 'E'].map((name) => caNamed(name));
  const chain = ring.flatMap((ca) => ring.map((issuer) => certify(ca, issuer))).join('');
  const cert = certify(caNamed('Leaf'), ring[0]);
  expect(() => pathOf({ cert, chain, root: root.cert })).toThrow('too many candidate issuers');
});

test('a path through a cross-certificate leaves out the self-signed certificate of that CA', () => {
  const [signer, recent, old] = ['Signer', 'New', 'Old'].map((name) => caNamed(name));
  const [cert, cross, anchor] = [certify(signer, recent), certify(recent, old), certify(old)];
  const path = pathOf({ cert, chain: certify(recent) + cross, root: anchor });
  expect(path.map(({ pem }) => pem)).toEqual([cert, cross, anchor]);
});

test.each([
  ['in another string type', { subject: nameOf(text(19, 'Root')) }, 'names its issuer in another encoding'],
  ['under another name', { subject: nameOf(text(12, 'ROOT')) }, 'key of "CN=ROOT" but names its issuer as "CN=Root"'],
])('a root that was issued again %s is named as the cause', (_case, change, message) => {
  const old = caNamed('Root');
  const cert = certify(caNamed('Signer'), old);
  expect(() => pathOf({ cert, chain: cert, root: certify({ ...old, ...change }) })).toThrow(message);
});

test('a signature that does not verify is not taken for a missing root', () => {
  const issuer = caNamed('Root');
  const signature = { ...usualSignature(issuer.key), hash: 'sha384' };
  const cert = certify({ ...caNamed('Signer'), signature }, issuer);
  expect(() => pathOf({ cert, chain: cert, root: certify(issuer) })).toThrow('the signature on "CN=Signer" is damaged');
});

test('the room beneath a CA is the least that any CA above it leaves', () => {
  expect(levelsLeft(pathOf(makeCa({}, root)))).toBe(Infinity);
  expect(levelsLeft(pathOf(makeCa(withLength(5), makeCa(withLength(2), root))))).toBe(1);
});
