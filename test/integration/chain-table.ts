import { createPublicKey, ECDH, generateKeyPairSync, type KeyObject } from 'node:crypto';
import { BIT_STRING, DerReader, encode, hex, SEQUENCE, tagged, ZERO } from '../../src/pki/der.js';
import { spkiOf } from '../../src/pki/signer.js';
import { type CaSpec, caNamed, certify, integer, NULL, nameOf, oid, pss, sequence, text } from '../support/chains.js';

// Each change is made to one CA at a time, at each place in a chain that is otherwise sound.

export interface Chain {
  title: string;
  key: KeyObject;
  /** PEM: the signer, and the intermediates above it. */
  chain: string[];
  roots: string[];
}

/** `above` changes the CA's issuer. */
type Change = Partial<CaSpec> & { above?: Partial<CaSpec> };

const ec = (namedCurve: string, more = {}) => generateKeyPairSync('ec', { namedCurve, ...more }).privateKey;
const rsa = (modulusLength: number, more = {}) => generateKeyPairSync('rsa', { modulusLength, ...more }).privateKey;
const [RSA, OTHER_RSA, P256, P384] = [rsa(2048), rsa(2048), ec('P-256'), ec('P-384')];

const each = <T>(values: Record<string, T>, change: (value: T) => Change, title: string) =>
  Object.entries(values).map(([name, value]): [string, Change] => [`${title} ${name}`, change(value)]);

function signatures() {
  const signed = (key: KeyObject, id: string, hash: string, ...parameters: Buffer[]): Change => ({
    above: { key },
    signature: { identifier: sequence(oid(id), ...parameters), hash },
  });
  const PKCS1 = { md5: 4, sha1: 5, sha224: 14, sha256: 11, sha384: 12, sha512: 13, 'sha512-256': 16 };
  const ECDSA = { sha1: '1', sha224: '3.1', sha256: '3.2', sha384: '3.3', sha512: '3.4' };
  return [
    ...Object.entries(PKCS1).flatMap(([hash, arc]) => [
      [`RSA with ${hash}`, signed(RSA, `1.2.840.113549.1.1.${arc}`, hash, NULL)],
      [`RSA with ${hash} and no NULL`, signed(RSA, `1.2.840.113549.1.1.${arc}`, hash)],
    ]),
    ['RSA with sha3-256', signed(RSA, '2.16.840.1.101.3.4.3.14', 'sha3-256', NULL)],
    ...Object.entries(ECDSA).flatMap(([hash, arcs]) => [
      [`P-256 with ${hash}`, signed(P256, `1.2.840.10045.4.${arcs}`, hash)],
      [`P-384 with ${hash}`, signed(P384, `1.2.840.10045.4.${arcs}`, hash)],
      [`P-256 with ${hash} and a NULL`, signed(P256, `1.2.840.10045.4.${arcs}`, hash, NULL)],
    ]),
    ...Object.entries({ sha224: 28, sha256: 32, sha384: 48, sha512: 64 }).flatMap(([hash, length]) => [
      ...[0, length, 254 - length].map((salt) => [
        `PSS with ${hash} and a salt of ${salt}`,
        { above: { key: RSA }, signature: pss(hash, salt) },
      ]),
      [`PSS with ${hash} and no NULLs`, { above: { key: RSA }, signature: pss(hash, length, []) }],
    ]),
    ['two algorithms', { outerAlgorithm: sequence(oid('1.2.840.10045.4.3.3')) }],
  ] as [string, Change][];
}

/** Castellan's own key is P-256, P-384 or RSA, so these are for the CAs above it. */
const keyTypes = () =>
  each(
    {
      ...Object.fromEntries(
        ['P-224', 'P-384', 'P-521', 'secp256k1', 'brainpoolP256r1'].map((name) => [name, ec(name)]),
      ),
      ...Object.fromEntries([1024, 2040, 2047, 3072].map((bits) => [`RSA-${bits}`, rsa(bits)])),
      'RSA with e=3': rsa(2048, { publicExponent: 3 }),
      'RSA with e=2^31+1': rsa(2048, { publicExponent: 2 ** 31 + 1 }),
      'RSA-PSS': generateKeyPairSync('rsa-pss', { modulusLength: 2048 }).privateKey,
      DSA: generateKeyPairSync('dsa', { modulusLength: 2048, divisorLength: 256 }).privateKey,
      Ed25519: generateKeyPairSync('ed25519').privateKey,
      Ed448: generateKeyPairSync('ed448').privateKey,
    },
    (key) => ({ key }),
    'key',
  );

function keyEncodings(): [string, Change][] {
  const partsOf = (key: KeyObject) => {
    const fields = DerReader.sequence(spkiOf(createPublicKey(key)));
    return { algorithm: fields.next(SEQUENCE).bytes, bits: fields.bits() };
  };
  const spki = (algorithm: Buffer, bits: Buffer) => sequence(algorithm, encode(BIT_STRING, ZERO, bits));
  const { algorithm, bits } = partsOf(P256);
  const point = (form) => spki(algorithm, ECDH.convertKey(bits, 'prime256v1', undefined, undefined, form));
  return [
    ['a compressed point', { key: P256, spki: point('compressed') }],
    ['a hybrid point', { key: P256, spki: point('hybrid') }],
    ['an explicit curve', { key: ec('P-256', { paramEncoding: 'explicit' }) }],
    ['RSA', { key: OTHER_RSA }],
    [
      'RSA without NULL',
      { key: OTHER_RSA, spki: spki(sequence(oid('1.2.840.113549.1.1.1')), partsOf(OTHER_RSA).bits) },
    ],
  ];
}

const fields = (): [string, Change][] => [
  ['nothing changed', {}],
  ...[1, 2].flatMap((version): [string, Change][] => [
    [`version ${version}`, { version, extensions: false }],
    [`version ${version} with extensions`, { version }],
  ]),
  ['version 3 without extensions', { extensions: false }],
  ['a unique identifier', { uniqueId: hex('82020001') }],
  ['no end', { notAfter: Date.UTC(9999, 11, 31, 23, 59, 59) }],
  ...each(
    { zero: '00', negative: 'edcc', 'of 20 octets': '7f'.repeat(20), 'of 21 octets': `00${'ff'.repeat(20)}` },
    (serial) => ({ serial: hex(serial) }),
    'serial',
  ),
  ...each(
    {
      UTF8String: text(12, 'Zürich', 'utf8'),
      PrintableString: text(19, 'R&D *'),
      'PrintableString with _': text(19, 'mesh_ca'),
      'PrintableString with @': text(19, 'ca@example.org'),
      T61String: text(20, 'Zürich'),
      IA5String: text(22, 'ca@example.org'),
      'IA5String with ü': text(22, 'Zürich'),
      NumericString: text(18, '12 34'),
      BMPString: text(30, '\0C\0A'),
      UniversalString: text(28, '\0\0\0C\0\0\0A'),
    },
    (value) => ({ subject: nameOf(value) }),
    'name in',
  ),
];

function extensions(): [string, Change][] {
  const usages = (...ids: string[]) => sequence(...ids.map(oid));
  const [SERVER, CLIENT, EMAIL, ANY] = [...[1, 2, 4].map((arc) => `1.3.6.1.5.5.7.3.${arc}`), '2.5.29.37.0'];
  const policies = (...ids: string[]) => sequence(...ids.map((id) => sequence(oid(id))));
  const URL = text(0x86, 'http://pki.example.org/ca');
  const NAMES = {
    'DNS localhost': text(0x82, 'localhost'),
    'DNS example.org': text(0x82, 'example.org'),
    'DNS .example.org': text(0x82, '.example.org'),
    'DNS with a final dot': text(0x82, 'example.org.'),
    'DNS with a wildcard': text(0x82, '*.example.org'),
    'DNS with a space': text(0x82, 'example org'),
    'URI of the trust domain': text(0x86, 'cluster.local'),
    'URI of another': text(0x86, 'example.org'),
    'URI with a scheme': text(0x86, 'spiffe://cluster.local'),
    'URI of an address': text(0x86, '10.0.0.1'),
    'IP range': encode(0x87, hex('0a000000ff000000')),
    'IP with a ragged mask': encode(0x87, hex('0a000000ff00ff00')),
    'e-mail': text(0x81, 'example.org'),
    directoryName: encode(tagged(4), nameOf(text(12, 'Other'))),
    otherName: encode(tagged(0), oid('1.3.6.1.4.1.311.20.2.3'), encode(tagged(0), text(12, 'example.org'))),
    'e-mail with a maximum': Buffer.concat([text(0x81, 'example.org'), hex('810101')]),
  };
  const VALUES: Record<string, [string, Record<string, Buffer | undefined>]> = {
    basicConstraints: [
      '2.5.29.19',
      {
        'CA:TRUE': hex('30030101ff'),
        'CA:FALSE': sequence(),
        'TRUE as 01': hex('3003010101'),
        ...Object.fromEntries([0, 1, 2, 255, 256].map((n) => [`pathlen ${n}`, sequence(hex('0101ff'), integer(n))])),
      },
    ],
    keyUsage: ['2.5.29.15', { keyCertSign: hex('03020204'), cRLSign: hex('03020102'), all: hex('030307ff80') }],
    extendedKeyUsage: [
      '2.5.29.37',
      {
        server: usages(SERVER),
        client: usages(CLIENT),
        both: usages(SERVER, CLIENT),
        any: usages(ANY),
        'any and server': usages(ANY, SERVER),
        'any and both': usages(ANY, SERVER, CLIENT),
        'e-mail': usages(EMAIL),
      },
    ],
    nameConstraints: [
      '2.5.29.30',
      {
        empty: sequence(),
        ...Object.fromEntries(
          Object.entries(NAMES).flatMap(([name, base]) =>
            ['permit', 'exclude'].map((verb, n) => [`${verb} ${name}`, sequence(encode(tagged(n), sequence(base)))]),
          ),
        ),
      },
    ],
    certificatePolicies: [
      '2.5.29.32',
      { one: policies('2.999.1'), any: policies('2.5.29.32.0'), repeated: policies('2.999.1', '2.999.1') },
    ],
    policyMappings: ['2.5.29.33', { one: sequence(usages('2.999.1', '2.999.2')) }],
    policyConstraints: [
      '2.5.29.36',
      {
        ...Object.fromEntries([0, 1, 2, 3].map((n) => [`require ${n}`, sequence(encode(0x80, Buffer.of(n)))])),
        'inhibit mapping': sequence(hex('810100')),
      },
    ],
    inhibitAnyPolicy: ['2.5.29.54', { zero: integer(0) }],
    subjectAltName: [
      '2.5.29.17',
      {
        URI: sequence(text(0x86, 'spiffe://cluster.local')),
        'URI with a space': sequence(text(0x86, 'spiffe://cluster local')),
        DNS: sequence(NAMES['DNS example.org']),
        directoryName: sequence(NAMES.directoryName),
      },
    ],
    crlDistributionPoints: [
      '2.5.29.31',
      {
        URL: sequence(sequence(encode(tagged(0), encode(tagged(0), URL)))),
        relative: sequence(sequence(encode(tagged(0), encode(tagged(1), sequence(oid('2.5.4.3'), text(12, 'CRL')))))),
      },
    ],
    authorityInfoAccess: ['1.3.6.1.5.5.7.1.1', { issuers: sequence(sequence(oid('1.3.6.1.5.5.7.48.2'), URL)) }],
    issuerAltName: ['2.5.29.18', { URL: sequence(URL) }],
    nsCertType: ['2.16.840.1.113730.1.1', { sslCA: hex('03020204'), emailCA: hex('03020102') }],
    'Microsoft template': ['1.3.6.1.4.1.311.20.2', { SubCA: text(30, '\0S\0u\0b\0C\0A') }],
    unknown: ['2.999.9', { NULL }],
  };
  const OF_A_PLAIN_CA = { basicConstraints: 19, keyUsage: 15, subjectKeyIdentifier: 14, authorityKeyIdentifier: 35 };
  return [
    ...Object.entries(VALUES).flatMap(([name, [id, values]]) =>
      [true, false].flatMap((critical) =>
        each(values, (value) => ({ extensions: { [id]: { value, critical } } }), critical ? `critical ${name}` : name),
      ),
    ),
    ...each(OF_A_PLAIN_CA, (arc) => ({ extensions: { [`2.5.29.${arc}`]: undefined } }), 'no'),
    ...each(OF_A_PLAIN_CA, (arc) => ({ extensions: { [`2.5.29.${arc}`]: { critical: true } } }), 'critical'),
    ...each(
      { 'as 01': '010101', 'FALSE spelt out': '010100' },
      (flag) => ({ extensions: { '2.5.29.15': { critical: hex(flag) } } }),
      'critical flag',
    ),
  ];
}

const PLAIN = Array.from({ length: 9 }, (_, n) => caNamed(`CA ${n}`));

/** `cas` runs from the signer to the root. With `partial`, the last is left out, and the one below it is trusted. */
function chainOf(title: string, cas: CaSpec[], { beside = [] as string[], partial = false } = {}): Chain {
  const pems = cas.map((ca, level) => certify(ca, cas[level + 1])).slice(0, partial ? -1 : undefined);
  return {
    title,
    key: cas[0].key,
    chain: pems.length > 1 ? pems.slice(0, -1) : pems,
    roots: [...pems.slice(-1), ...beside],
  };
}

function placed([title, { above, ...change }]: [string, Change], levels: number[]): Chain[] {
  return levels.map((level) => {
    const cas = PLAIN.slice(0, 3);
    cas[level] = { ...cas[level], ...change };
    const issuer = Math.min(level + 1, 2);
    cas[issuer] = { ...cas[issuer], ...above };
    return chainOf(`${['signer', 'intermediate', 'root'][level]}: ${title}`, cas);
  });
}

export function chainTable(): Chain[] {
  const [types, anywhere] = [keyTypes(), [...keyEncodings(), ...fields(), ...extensions()]];
  const passedOn = ([title, change]: [string, Change]) =>
    chainOf(`passed-on root: ${title}`, PLAIN.slice(0, 2), { beside: [certify({ ...PLAIN[8], ...change })] });
  return [
    ...[...signatures(), ...anywhere].flatMap((change) => placed(change, [0, 1, 2])),
    ...types.flatMap((change) => placed(change, [1, 2])),
    // One that is no CA is refused, for the operator has surely put the wrong file there.
    ...[...types, ...anywhere]
      .filter(([title]) => !/FALSE$|^no basic|^version (2|3 without extensions)$/.test(title))
      .map(passedOn),
    ...[1, 2, 7, 8].map((length) => chainOf(`a chain of ${length} CAs`, PLAIN.slice(0, length))),
    chainOf('a root that is not self-signed', PLAIN.slice(0, 3), { partial: true }),
  ];
}
