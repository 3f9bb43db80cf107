import type { Certificate } from '../certificate.js';
import { DerReader, encode, hex, INTEGER, OID, SEQUENCE, tagged } from '../der.js';
import { readFields } from '../fields.js';
import { describeKey } from '../signer.js';
import { type Flaw, flaw, GO, WEBPKI, WEBPKI_RING } from './flaw.js';

// OIDs are given by their content, and whole AlgorithmIdentifiers as DER, both in hex.

const NULL = '0500';
const RSA = '2a864886f70d010101';
const EC = '2a8648ce3d0201';
const ED25519 = '2b6570';
const [P224, P256, P384, P521] = ['06052b81040021', '06082a8648ce3d030107', '06052b81040022', '06052b81040023'];

const RSA_WITH_SHA2 = ['2a864886f70d01010b', '2a864886f70d01010c', '2a864886f70d01010d'];
const RSA_PSS = '2a864886f70d01010a';
const MGF1 = '2a864886f70d010108';
const ECDSA_WITH_SHA512 = '2a8648ce3d040304';
const ECDSA_WITH_SHA2 = ['2a8648ce3d040302', '2a8648ce3d040303', ECDSA_WITH_SHA512];
/** SHA-256, SHA-384 and SHA-512, each with its length. */
const HASHES = { '608648016503040201': 32, '608648016503040202': 48, '608648016503040203': 64 };

interface Algorithm {
  readonly oid: string;
  readonly parameters: string;
}

function readAlgorithm(der: Buffer): Algorithm {
  const fields = DerReader.sequence(der);
  const oid = fields.next(OID).content.toString('hex');
  return { oid, parameters: fields.rest()[0]?.bytes.toString('hex') ?? '' };
}

/** RFC 4055, 3.1: the parameters with one hash throughout, and a salt as long as that hash. */
function pssParameters(hashParameters: string): string[] {
  return Object.entries(HASHES).map(([oid, length]) => {
    const hash = encode(SEQUENCE, encode(OID, hex(oid)), hex(hashParameters));
    const mask = encode(SEQUENCE, encode(OID, hex(MGF1)), hash);
    const fields = [hash, mask, encode(INTEGER, Buffer.of(length))].map((field, n) => encode(tagged(n), field));
    return encode(SEQUENCE, ...fields).toString('hex');
  });
}

/** For a certificate whose signature peers check: any but the root's. */
export function signatureFlaws({ der }: Certificate): Flaw[] {
  const { oid, parameters } = readAlgorithm(readFields(der).algorithm);
  if (oid === RSA_PSS) {
    const usual = pssParameters(NULL).includes(parameters);
    return flaw(
      'is signed by RSASSA-PSS with unusual parameters',
      'have it signed with SHA-256 for both the hash and the mask, and a salt of 32 octets',
      !usual && !pssParameters('').includes(parameters) && GO,
      !usual && WEBPKI,
    );
  }
  const remedy = 'have it signed by RSA or ECDSA with SHA-256 or SHA-384';
  if (![...RSA_WITH_SHA2, ...ECDSA_WITH_SHA2, ED25519].includes(oid)) {
    return flaw('is signed with an unusual algorithm or hash', remedy, GO, WEBPKI);
  }
  const hasStrayParameters = parameters !== '' && !(RSA_WITH_SHA2.includes(oid) && parameters === NULL);
  return [
    ...flaw('has parameters that its signature algorithm does not take', remedy, hasStrayParameters && WEBPKI),
    ...flaw('is signed by ECDSA with SHA-512', remedy, oid === ECDSA_WITH_SHA512 && WEBPKI_RING),
  ];
}

/** For the key of a CA. One that does not sign on our path need only be parsed. */
export function keyFlaws({ spki, publicKey }: Certificate, signs: boolean): Flaw[] {
  const fields = DerReader.sequence(spki);
  const { oid, parameters } = readAlgorithm(fields.next(SEQUENCE).bytes);
  const encoding = 'have it issued again with its key in the usual encoding';
  const type = `has a key of type ${describeKey(publicKey)}`;
  const replace = 'use a CA whose key is P-256, P-384, or RSA of 2048 to 8192 bits';

  if (oid === EC) {
    if (!parameters.startsWith('06')) return flaw('spells out its curve instead of naming it', encoding, GO, WEBPKI);
    if (fields.bits()[0] !== 4) return flaw('has its key as a compressed point', encoding, GO, WEBPKI);
    if (parameters === P256 || parameters === P384) return [];
    if (parameters === P521) return flaw(type, replace, WEBPKI_RING);
    return flaw(type, replace, parameters !== P224 && GO, WEBPKI);
  }
  if (oid !== RSA) return oid === ED25519 ? [] : flaw(type, replace, signs && GO, WEBPKI);
  if (parameters !== NULL) return flaw('has an RSA key without its NULL parameters', encoding, GO, WEBPKI);
  const { modulusLength = 0, publicExponent = 0n } = publicKey.asymmetricKeyDetails ?? {};
  return [
    ...flaw(type, replace, modulusLength > 8192 && WEBPKI),
    ...flaw(
      'has an RSA exponent that is too large',
      'use a key with the exponent 65537',
      publicExponent >= (signs ? 2n ** 31n : 2n ** 63n) && GO,
      publicExponent >= 2n ** 33n && WEBPKI,
    ),
  ];
}
