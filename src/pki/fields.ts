import { DerReader, INTEGER, SEQUENCE, tagged } from './der.js';

/** The fields of a certificate (RFC 5280, 4.1) that Node does not expose, as DER. */
export interface Fields {
  /** 1, 2 or 3. */
  readonly version: number;
  /** The content of the INTEGER. */
  readonly serial: Buffer;
  /** The AlgorithmIdentifier that is signed. */
  readonly algorithm: Buffer;
  /** Its copy beside the signature. */
  readonly outerAlgorithm: Buffer;
  readonly issuer: Buffer;
  readonly subject: Buffer;
  readonly spki: Buffer;
  readonly hasUniqueIds: boolean;
  readonly extensions?: Buffer;
}

export function readFields(der: Buffer): Fields {
  const certificate = DerReader.sequence(der);
  const fields = certificate.enter(SEQUENCE);
  const version = (fields.optional(tagged(0))?.content.at(-1) ?? 0) + 1;
  const serial = fields.next(INTEGER).content;
  const algorithm = fields.next(SEQUENCE).bytes;
  const issuer = fields.next(SEQUENCE).bytes;
  fields.next(SEQUENCE); // validity
  const subject = fields.next(SEQUENCE).bytes;
  const spki = fields.next(SEQUENCE).bytes;
  const rest = fields.rest();
  return {
    version,
    serial,
    algorithm,
    outerAlgorithm: certificate.next(SEQUENCE).bytes,
    issuer,
    subject,
    spki,
    hasUniqueIds: rest.some(({ tag }) => tag !== tagged(3)),
    extensions: rest.find(({ tag }) => tag === tagged(3))?.content,
  };
}
