import { keyIdOf } from './leaf.js';
import { writePem } from './pem.js';
import { type Signer, spkiOf } from './signer.js';
import { asWebCrypto, loadX509 } from './x509-library.js';

/** A distinguished name, most significant attribute first: `[['O', 'Example'], ['CN', 'Mesh CA']]`. */
export type Subject = readonly (readonly [type: string, value: string])[];

export interface CaRequest {
  readonly trustDomain: string;
  readonly subject?: Subject;
  readonly maxPathLength?: number;
}

const TYPES = ['C', 'ST', 'L', 'O', 'OU', 'CN', 'DC'];

/** Reads `/C=GB/O=Example/CN=Mesh CA`, as OpenSSL's `-subj` takes it. A backslash escapes the next character. */
export function parseSubject(text: string): Subject {
  const parts = /^(\/([^/\\]|\\.)+)+\/?$/.test(text) ? [...text.matchAll(/(?:[^/\\]|\\.)+/g)] : [];
  if (parts.length === 0) throw new Error('write it as OpenSSL does, as in "/O=Example/CN=Mesh CA"');
  return parts.map(([part]) => {
    const [name = '', ...rest] = part.split('=');
    const [type, value] = [name.trim().toUpperCase(), rest.join('=').replace(/\\(.)/g, '$1').trim()];
    if (!TYPES.includes(type)) throw new Error(`${JSON.stringify(name)} is not one of ${TYPES.join(', ')}`);
    if (type === 'C' && !/^[A-Z]{2}$/.test(value)) throw new Error('C must be two capital letters');
    if (type === 'DC' && !/^[\w-]+$/.test(value)) throw new Error('DC must be one label of a DNS name');
    if (value === '' || value.length > 64) throw new Error(`${type} must have 1 to 64 characters`);
    return [type, value];
  });
}

/** Each key gets a name of its own, for the reason that roots do. */
export function intermediateName({ publicKey }: Signer): string {
  return `Castellan Intermediate ${keyIdOf({ spki: spkiOf(publicKey) }).toString('hex', 0, 6)}`;
}

/** A PEM PKCS#10 request for a SPIFFE signing certificate. */
export async function createCaCsr(signer: Signer, { trustDomain, subject, maxPathLength }: CaRequest): Promise<string> {
  const x509 = await loadX509();
  const { crypto, signingAlgorithm, signingKey } = asWebCrypto(signer);
  const attributes = subject ?? [
    ['O', trustDomain.slice(0, 64)],
    ['CN', intermediateName(signer)],
  ];
  // The string types are those that OpenSSL picks, since `openssl ca` may compare them with its root's.
  const encodingOf = (type: string): string => ({ C: 'printableString', DC: 'ia5String' })[type] ?? 'utf8String';
  const request = await x509.Pkcs10CertificateRequestGenerator.create(
    {
      name: new x509.Name(attributes.map(([type, value]) => ({ [type]: [{ [encodingOf(type)]: value }] }))),
      keys: { privateKey: signingKey, publicKey: signingKey },
      signingAlgorithm,
      extensions: [
        new x509.BasicConstraintsExtension(true, maxPathLength, true),
        new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign | x509.KeyUsageFlags.cRLSign, true),
        new x509.SubjectAlternativeNameExtension([{ type: 'url', value: `spiffe://${trustDomain}` }]),
      ],
    },
    crypto,
  );
  return writePem('CERTIFICATE REQUEST', Buffer.from(request.rawData));
}
