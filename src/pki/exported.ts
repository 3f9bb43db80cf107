import { readBer } from './ber.js';
import { type Certificate, distinct, parseCertificate } from './certificate.js';
import { DerReader, INTEGER, OID, SEQUENCE, SET, tagged } from './der.js';
import { PkiError } from './error.js';
import { readPem } from './pem.js';

const LABELS = ['CERTIFICATE', 'X509 CERTIFICATE', 'TRUSTED CERTIFICATE', 'PKCS7', 'CMS'];

/** The certificates in a file as a CA's tools export it: X.509 or a PKCS#7 chain, in PEM or DER. */
export function readExported(file: Buffer): Certificate[] {
  // A SEQUENCE with a length of several octets, which no text begins with.
  const isDer = file[0] === SEQUENCE && (file[1] ?? 0) >= 0x80;
  const blocks = isDer ? derElements(file) : readPem(file.toString(), LABELS).map(({ der }) => der);
  const certificates = distinct(blocks.flatMap(certificatesOf));
  if (certificates.length > 0) return certificates;
  throw new PkiError(
    file.includes('CERTIFICATE REQUEST')
      ? 'it holds a CSR; give the certificate that was signed from it'
      : 'it holds no certificate; export it as PEM in UTF-8, as DER or as PKCS#7',
  );
}

/** DER files that were joined with `cat` follow one another. Only a line end or padding may come after the last. */
function derElements(file: Buffer): Buffer[] {
  const elements: Buffer[] = [];
  let rest = file;
  while (rest[0] === SEQUENCE) {
    const { der, length } = readBer(rest);
    elements.push(der);
    rest = rest.subarray(length);
  }
  if (rest.every((octet) => octet <= 0x20)) return elements;
  throw new PkiError('it holds DER followed by something else; give each as a file of its own');
}

/** By content and not by label: Windows labels PKCS#7 as CERTIFICATE. OpenSSL's trust settings follow the first element. */
function certificatesOf(der: Buffer): Certificate[] {
  const { bytes, content } = new DerReader(readBer(der).der).next(SEQUENCE);
  const fields = new DerReader(content);
  if (fields.optional(INTEGER)) throw new PkiError('it holds a private key or is PKCS#12; export only certificates');
  if (!fields.optional(OID)) return [parseCertificate(bytes)];

  const signedData = fields.enter(tagged(0)).enter(SEQUENCE); // RFC 5652, 5.1
  signedData.next(INTEGER); // version
  signedData.next(SET); // digest algorithms
  signedData.next(SEQUENCE); // content
  const certificates = new DerReader(signedData.optional(tagged(0))?.content ?? Buffer.alloc(0)).rest();
  return certificates.map((certificate) => parseCertificate(certificate.bytes));
}
