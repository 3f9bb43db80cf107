import * as der from './der.js';
import { alternativeNames } from './leaf.js';
import type { Names } from './name-constraints.js';
import { writePem } from './pem.js';
import { type Signer, signatureScheme, spkiOf } from './signer.js';

const { encode, hex, SEQUENCE } = der;

const VERSION_1 = hex('020100');
const EXTENSION_REQUEST = hex('06092a864886f70d01090e');

/**
 * A PEM PKCS#10 request for a leaf, with an empty subject. Castellan ignores the names in a CSR, but an upstream CA
 * may need them.
 */
export async function createCsr(signer: Signer, { uris = [], hosts = [] }: Partial<Names> = {}): Promise<string> {
  const names = encode(der.SET, encode(SEQUENCE, alternativeNames({ uris, hosts })));
  const attributes = uris.length + hosts.length > 0 ? [encode(SEQUENCE, EXTENSION_REQUEST, names)] : [];
  const info = encode(
    SEQUENCE,
    VERSION_1,
    encode(SEQUENCE),
    spkiOf(signer.publicKey),
    encode(der.tagged(0), ...attributes),
  );
  const signature = encode(der.BIT_STRING, der.ZERO, await signer.sign(info));
  return writePem(
    'CERTIFICATE REQUEST',
    encode(SEQUENCE, info, signatureScheme(signer.publicKey).identifier, signature),
  );
}
