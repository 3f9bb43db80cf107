import { isIP } from 'node:net';
import type { Certificate } from '../certificate.js';
import { BOOLEAN, DerReader, type Element, OID, tagged } from '../der.js';
import { PkiError } from '../error.js';
import { EXTENSION, extensionName } from '../extension-ids.js';
import { readFields } from '../fields.js';
import { DNS_NAME, EMAIL, IP_ADDRESS, URI } from '../names.js';
import { type Flaw, flaw, GO, WEBPKI } from './flaw.js';

const NEVER_CRITICAL = [
  EXTENSION.subjectKeyIdentifier,
  EXTENSION.authorityKeyIdentifier,
  EXTENSION.authorityInfoAccess,
];

/** The string types that Go reads in a name, each with the octets that it allows. */
const STRING_TYPES: Record<number, RegExp> = {
  12: /^/, // UTF8String, which OpenSSL has vetted
  18: /^[0-9 ]*$/, // NumericString
  19: /^[A-Za-z0-9 '()+,./:=?*&-]*$/, // PrintableString
  20: /^/, // T61String
  22: /^[^\x80-\xff]*$/, // IA5String
  30: /^/, // BMPString
};

const elements = (der: Buffer): Element[] => new DerReader(new DerReader(der).any().content).rest();

/** What keeps a peer from parsing `certificate` at all, but for its key. */
export function encodingFlaws(certificate: Certificate, isRoot: boolean): Flaw[] {
  const { version, serial, algorithm, outerAlgorithm, hasUniqueIds, extensions } = readFields(certificate.der);
  const isOldRoot = isRoot && version === 1 && !extensions;
  const standard = 'have it issued again in DER, as RFC 5280 says';
  const flags = (extensions ? elements(extensions) : []).flatMap(({ bytes }) => elements(bytes));
  const basicConstraints = certificate.extensions.get(EXTENSION.basicConstraints)?.value;
  const hasOddTrue = (among: readonly Element[]): boolean =>
    among.some(({ tag, content }) => tag === BOOLEAN && content[0] !== 0 && content[0] !== 0xff);
  const oddCaFlag = basicConstraints !== undefined && hasOddTrue(elements(basicConstraints));
  // Before version 3, Go reads no extensions, and rustls-webpki nothing but a root's name and key.
  const go = version === 3 && GO;
  const webpki = version === 3 && WEBPKI;
  return [
    ...flaw(
      `is X.509 version ${version}`,
      'have it issued again as version 3',
      version !== 3 && (!isRoot || version > 3) && GO,
      version !== 3 && !isOldRoot && WEBPKI,
    ),
    ...flaw('has a negative serial number', 'have it issued again with a positive one', (serial[0] ?? 0) >= 0x80 && GO),
    ...flaw('has a unique identifier', 'have it issued again without one', hasUniqueIds && WEBPKI),
    ...(algorithm.equals(outerAlgorithm) ? [] : flaw('names two different signature algorithms', standard, GO, webpki)),
    ...flaw(
      'has a name with a character or a string type that is not allowed there',
      'have it issued again with its names as UTF8String',
      ![certificate.subject, certificate.issuer].every(isReadableName) && GO,
    ),
    ...(hasOddTrue(flags) ? flaw('encodes a critical flag in BER', standard, go, webpki) : []),
    ...(oddCaFlag ? flaw('encodes CA:TRUE in BER', standard, go, !isRoot && webpki) : []),
    ...[...certificate.extensions.keys()].flatMap((oid) =>
      flaw(`has an invalid ${extensionName(oid)} extension`, standard, !parsesInGo(certificate, oid) && go),
    ),
  ];
}

function isReadableName(name: Buffer): boolean {
  const values = elements(name).flatMap((set) => elements(set.bytes).flatMap(({ bytes }) => elements(bytes).slice(1)));
  return values.every(({ tag, content }) => STRING_TYPES[tag]?.test(content.toString('latin1')));
}

function parsesInGo({ extensions, permitted, excluded, uris }: Certificate, oid: string): boolean {
  const { critical = false, value = Buffer.alloc(0) } = extensions.get(oid) ?? {};
  try {
    switch (oid) {
      case EXTENSION.nameConstraints:
        return permitted.length + excluded.length > 0 && [...permitted, ...excluded].every(isValidConstraint);
      case EXTENSION.subjectAltName:
        return uris.every((uri) => isDomain(/^[a-z][\w+.-]*:\/\/([^/?#]*)/i.exec(uri)?.[1] ?? ''));
      case EXTENSION.certificatePolicies: {
        const policies = elements(value).map(({ bytes }) =>
          DerReader.sequence(bytes).next(OID).content.toString('hex'),
        );
        return new Set(policies).size === policies.length;
      }
      case EXTENSION.crlDistributionPoints:
        // A point is named by a full name, and not relative to the CRL's issuer.
        return elements(value).every(
          ({ bytes }) => DerReader.sequence(bytes).optional(tagged(0))?.content[0] !== tagged(1),
        );
      default:
        return !(critical && NEVER_CRITICAL.some((never) => never === oid));
    }
  } catch (error) {
    if (error instanceof PkiError) return false;
    throw error;
  }
}

/** Go asks only for labels that are not empty, in printable ASCII. */
const isDomain = (text: string): boolean => text === '' || text.split('.').every((label) => /^[!-~]+$/.test(label));

function isValidConstraint({ tag, content }: Element): boolean {
  const text = content.toString('latin1');
  const isSuffix = text !== '.' && isDomain(text.replace(/^\./, ''));
  if (tag === DNS_NAME) return isSuffix;
  if (tag === URI) return isSuffix && !isIP(text);
  if (tag === EMAIL) return isSuffix && !/^@|@$/.test(text);
  if (tag !== IP_ADDRESS) return true;
  const mask = [...content.subarray(content.length / 2)].map((octet) => octet.toString(2).padStart(8, '0')).join('');
  return [8, 32].includes(content.length) && /^1*0*$/.test(mask);
}
