import { BIT_STRING, BOOLEAN, DerReader, type Element, INTEGER, OCTET_STRING, OID, SEQUENCE, tagged } from './der.js';
import { PkiError } from './error.js';
import { EXTENSION, extensionName, MAY_BE_CRITICAL } from './extension-ids.js';
import { DNS_NAME, EMAIL, IP_ADDRESS, ipFromBytes, URI } from './names.js';

// Bits of key usage's first octet, and extended key usages as the content of their OIDs (RFC 5280, 4.2.1.3 and 4.2.1.12).
export const DIGITAL_SIGNATURE = 0x80;
export const KEY_CERT_SIGN = 0x04;
export const CRL_SIGN = 0x02;
export const SERVER_AUTH = '2b06010505070301';
export const CLIENT_AUTH = '2b06010505070302';
export const ANY_USAGE = '551d2500';

/** The extensions that decide whether a certificate may be trusted, and for what. */
export interface Extensions {
  readonly isCa: boolean;
  readonly maxPathLength?: number;
  readonly keyUsage?: number;
  readonly extendedKeyUsage?: readonly string[];
  readonly keyId?: Buffer;
  readonly authorityKeyId?: Buffer;
  readonly uris: readonly string[];
  /** DNS names and IP addresses. */
  readonly hosts: readonly string[];
  /** Whether there are alternative names of any other form. */
  readonly hasOtherNames: boolean;
  /** Name constraints, each a GeneralName. */
  readonly permitted: readonly Element[];
  readonly excluded: readonly Element[];
  /** Every extension, by the content of its OID in hex. */
  readonly extensions: ReadonlyMap<string, { readonly critical: boolean; readonly value: Buffer }>;
}

const READERS: Record<string, (value: Buffer) => Partial<Extensions>> = {
  [EXTENSION.subjectKeyIdentifier]: (value) => ({ keyId: new DerReader(value).next(OCTET_STRING).content }),
  [EXTENSION.keyUsage]: (value) => ({ keyUsage: new DerReader(value).next(BIT_STRING).content[1] ?? 0 }),
  [EXTENSION.subjectAltName]: alternativeNames,
  [EXTENSION.basicConstraints]: basicConstraints,
  [EXTENSION.nameConstraints]: nameConstraints,
  [EXTENSION.authorityKeyIdentifier]: (value) => ({
    authorityKeyId: DerReader.sequence(value).optional(0x80)?.content,
  }),
  [EXTENSION.extendedKeyUsage]: (value) => ({
    extendedKeyUsage: elements(value).map(({ content }) => content.toString('hex')),
  }),
};

/** Reads a DER `Extensions` sequence. */
export function readExtensions(der: Buffer | undefined): Extensions {
  const extensions = new Map<string, { critical: boolean; value: Buffer }>();
  const result = { isCa: false, uris: [], hosts: [], hasOtherNames: false, permitted: [], excluded: [], extensions };
  for (const { bytes } of der ? elements(der) : []) {
    const extension = DerReader.sequence(bytes);
    const oid = extension.next(OID).content.toString('hex');
    const critical = isTrue(extension.optional(BOOLEAN));
    const value = extension.next(OCTET_STRING).content;
    if (extensions.has(oid)) throw new PkiError('an extension appears twice');
    extensions.set(oid, { critical, value });
    Object.assign(result, READERS[oid]?.(value));
  }
  return result;
}

/** Names a critical extension that Go or OpenSSL would not understand, if there is one. */
export function unknownCritical({ extensions, permitted, excluded }: Extensions): string | undefined {
  const [oid] = [...extensions].find(([id, { critical }]) => critical && !MAY_BE_CRITICAL.includes(id)) ?? [];
  if (oid) return extensionName(oid);
  // E-mail constraints cannot concern us, as we issue no such names.
  const understood = [...permitted, ...excluded].every((name) => isKnownName(name) || name.tag === EMAIL);
  return extensions.get(EXTENSION.nameConstraints)?.critical && !understood
    ? 'nameConstraints, on a directoryName or another unusual form of name'
    : undefined;
}

const elements = (sequence: Buffer): Element[] => DerReader.sequence(sequence).rest();
const isTrue = (flag: Element | undefined): boolean => Boolean(flag?.content[0]);
const isKnownName = ({ tag }: Element): boolean => tag === URI || tag === DNS_NAME || tag === IP_ADDRESS;

function basicConstraints(value: Buffer): Partial<Extensions> {
  const fields = DerReader.sequence(value);
  const isCa = isTrue(fields.optional(BOOLEAN));
  return { isCa, maxPathLength: fields.optional(INTEGER)?.content.reduce((sum, octet) => sum * 256 + octet, 0) };
}

function alternativeNames(value: Buffer): Partial<Extensions> {
  const names = elements(value);
  const contents = (wanted: number): Buffer[] =>
    names.filter(({ tag }) => tag === wanted).map(({ content }) => content);
  const text = (content: Buffer): string => content.toString('latin1');
  return {
    uris: contents(URI).map(text),
    hosts: [...contents(DNS_NAME).map(text), ...contents(IP_ADDRESS).map(ipFromBytes)],
    hasOtherNames: !names.every(isKnownName),
  };
}

function nameConstraints(value: Buffer): Partial<Extensions> {
  const fields = DerReader.sequence(value);
  const [permitted = [], excluded = []] = [0, 1].map((n) => {
    const subtrees = new DerReader(fields.optional(tagged(n))?.content ?? Buffer.alloc(0)).rest();
    return subtrees.map(({ bytes }) => new DerReader(bytes).enter(SEQUENCE).any());
  });
  return { permitted, excluded };
}
