import { DerReader, encode, hex, OID, SEQUENCE, SET } from './der.js';

const COMMON_NAME = hex('550403');
const UTF8_STRING = 0x0c;

/** A leaf's subject, as a DER Name. */
export function subjectOf(commonName: string): Buffer {
  const attribute = encode(SEQUENCE, encode(OID, COMMON_NAME), encode(UTF8_STRING, Buffer.from(commonName)));
  return encode(SEQUENCE, encode(SET, attribute));
}

function attributesOf(name: Buffer): Buffer[] {
  const parts = DerReader.sequence(name).rest();
  return parts.flatMap(({ content }) => new DerReader(content).rest()).map(({ bytes }) => bytes);
}

/** Case and runs of spaces do not count (RFC 5280, 7.1). Without its zero octets, ASCII is the same in every string type. */
const folded = (text: string): string => text.replaceAll('\0', '').trim().replace(/ +/g, ' ').toLowerCase();

/** Whether a DER Name has this common name, which is ASCII. */
export function hasCommonName(name: Buffer, commonName: string): boolean {
  return attributesOf(name).some((bytes) => {
    const attribute = DerReader.sequence(bytes);
    const isCommonName = attribute.next(OID).content.equals(COMMON_NAME);
    return isCommonName && folded(attribute.any().content.toString()) === folded(commonName);
  });
}

/** Whether the subject that is only this common name lies in the subtree of `base`, a DER Name. */
export function isInSubtree(commonName: string, base: Buffer): boolean {
  const { length } = attributesOf(base);
  return length === 0 || (length === 1 && hasCommonName(base, commonName));
}
