import assert from 'node:assert/strict';
import { createPublicKey, X509Certificate } from 'node:crypto';
import { isSelfSigned, parseCertificate } from '../../src/pki/certificate.js';
import { readCsr } from '../../src/pki/csr.js';
import { DerReader, encode, SEQUENCE, tagged } from '../../src/pki/der.js';
import { readExtensions } from '../../src/pki/extensions.js';
import { checkNameConstraints } from '../../src/pki/name-constraints.js';
import { buildPath } from '../../src/pki/path.js';
import { readPem, writePem } from '../../src/pki/pem.js';
import { describeKey, readPrivateKey } from '../../src/pki/signer.js';
import { parseSpiffeId } from '../../src/pki/spiffe-id.js';
import { formatJoinToken, newJoinToken, parseJoinToken } from '../../src/protocol/join-token.js';
import { formatDuration, parseDuration } from '../../src/runtime/time.js';
import { CA_EXTENSIONS, makeCa, openssl } from '../support/openssl.js';
import { certificateOf, derOf, keyOf, opensslCsr } from '../support/pki.js';

/** `check` may refuse its input with a `PkiError`. Anything else that it throws is a finding. */
export interface Target {
  seeds: Buffer[];
  check(input: Buffer): void;
}

const texts = (...seeds: string[]) => seeds.map((seed) => Buffer.from(seed));
const signedPart = (der: Buffer) => DerReader.sequence(der).next(SEQUENCE);
const wasSigned = (der: Buffer, seeds: Buffer[]) =>
  seeds.some((seed) => signedPart(seed).bytes.equals(signedPart(der).bytes));

const root = makeCa();
const names = 'subjectAltName=URI:spiffe://td/a,DNS:a.example,IP:10.0.0.1,IP:::1,email:a@example.org';
const constraints = 'nameConstraints=critical,permitted;URI:td,permitted;IP:10.0.0.0/255.0.0.0,excluded;DNS:.b.example';
const certificates = [
  makeCa({ extensions: ['basicConstraints=CA:FALSE', 'extendedKeyUsage=serverAuth,clientAuth', names] }, root),
  makeCa({ keyType: 'RSA-2048', days: 20_000, extensions: [...CA_EXTENSIONS, constraints] }, root),
  makeCa({ keyType: 'Ed25519', extensions: ['basicConstraints=CA:TRUE,pathlen:1', 'certificatePolicies=1.2.3'] }, root),
].map(({ cert }) => derOf(cert));
const extensions = certificates.flatMap((der) => {
  const fields = new DerReader(signedPart(der).content).rest();
  return fields.filter(({ tag }) => tag === tagged(3)).map(({ content }) => content);
});
const csrs = ['P-256', 'P-384', 'RSA-2048', 'Ed25519'].map((type) => derOf(opensslCsr(keyOf(type), '-addext', names)));
const roots = [certificateOf(root.cert)];

export const TARGETS: Record<string, Target> = {
  der: {
    seeds: csrs.map((der) => signedPart(der).content),
    check(input) {
      const elements = new DerReader(input).rest();
      assert.deepEqual(Buffer.concat(elements.map(({ tag, content }) => encode(tag, content))), input);
    },
  },
  pem: {
    seeds: texts(root.cert + root.key, `text\r\n${root.cert.replaceAll('\n', '\r\n')}`),
    check(input) {
      const blocks = readPem(input.toString(), ['CERTIFICATE']);
      assert.deepEqual(readPem(blocks.map(({ label, der }) => writePem(label, der)).join(''), ['CERTIFICATE']), blocks);
    },
  },
  key: {
    seeds: texts(root.key, openssl(['pkey', '-traditional', '-aes128', '-passout', 'pass:open'], { input: root.key })),
    check: (input) => assert.equal(readPrivateKey(input.toString(), 'open').type, 'private'),
  },
  csr: {
    seeds: csrs,
    check(input) {
      const { spki, keyType } = readCsr(writePem('CERTIFICATE REQUEST', input));
      assert(wasSigned(input, csrs), 'a request that nobody signed has passed');
      assert.equal(describeKey(createPublicKey({ key: spki, format: 'der', type: 'spki' })), keyType);
    },
  },
  certificate: {
    seeds: certificates,
    check(input) {
      const certificate = parseCertificate(input);
      assert.equal(new X509Certificate(certificate.pem).publicKey.equals(certificate.publicKey), true);
      assert.equal(isSelfSigned(certificate), false);
      describeKey(certificate.publicKey);
      buildPath(certificate, { intermediates: [], roots, at: Date.now() });
      assert(wasSigned(input, certificates), 'a certificate that the root did not sign has passed');
    },
  },
  extensions: {
    seeds: extensions,
    check(input) {
      const read = readExtensions(input);
      const hosts = [...read.hosts, 'a.b.example', '10.0.0.1', '::1'];
      checkNameConstraints([{ ...roots[0], ...read }], { uris: [...read.uris, 'spiffe://td/a'], hosts });
    },
  },
  'spiffe-id': {
    seeds: texts('spiffe://cluster.local/ns/demo/sa/web', 'spiffe://a/.b/c..'),
    check(input) {
      const id = parseSpiffeId(input.toString());
      const { protocol, hostname, pathname } = new URL(id);
      assert.equal(`${protocol}//${hostname}${pathname}`, input.toString());
    },
  },
  'join-token': {
    seeds: texts(formatJoinToken(newJoinToken([roots[0].caId, roots[0].fingerprint]))),
    check(input) {
      const token = parseJoinToken(input.toString());
      if (token) assert.deepEqual(parseJoinToken(formatJoinToken(token)), token);
    },
  },
  duration: {
    seeds: texts('1h30m', '1.5 d', '10y 250ms'),
    check(input) {
      const duration = parseDuration(input.toString());
      if (duration === undefined) return;
      assert(Number.isInteger(duration) && duration >= 0, `it reads as ${duration}`);
      if (Number.isSafeInteger(duration)) assert(parseDuration(formatDuration(duration)) <= duration);
    },
  },
};
