import { BOOLEAN, DerReader, OCTET_STRING, OID } from './der.js';

// The kinds of CRL that rustls-webpki cannot read. One of them fails ztunnel's whole file, and so turns its checks off.

export interface CrlProfile {
  /** In hex. */
  readonly authorityKeyId?: string;
  /** The issuing distribution point in hex, which limits the certificates that the CRL speaks for. Empty if none. */
  readonly scope: string;
  readonly isDelta: boolean;
  readonly isNumbered: boolean;
  /** Why some peers refuse it, and the remedy. It follows "the CRL". */
  readonly flaw?: string;
}

interface Fields {
  readonly version: number;
  readonly nextUpdate?: number;
  /** The DER `Extensions` sequence. */
  readonly extensions?: Buffer;
}

const NUMBER = '551d14';
const DELTA_INDICATOR = '551d1b';
const ISSUING_DISTRIBUTION_POINT = '551d1c';
const AUTHORITY_KEY_ID = '551d23';
const UNDERSTOOD = [NUMBER, DELTA_INDICATOR, ISSUING_DISTRIBUTION_POINT, AUTHORITY_KEY_ID];

// The tags of an issuing distribution point's fields (RFC 5280, 5.2.5). DER leaves out a flag that is false.
const ONLY_SOME_REASONS = 0x83;
const INDIRECT = 0x84;
const ONLY_ATTRIBUTE_CERTIFICATES = 0x85;

export function profileOf({ version, nextUpdate, extensions }: Fields): CrlProfile {
  const found = (extensions ? DerReader.sequence(extensions).rest() : []).map(({ content }) => {
    const fields = new DerReader(content);
    const oid = fields.next(OID).content.toString('hex');
    return { oid, critical: Boolean(fields.optional(BOOLEAN)?.content[0]), value: fields.next(OCTET_STRING).content };
  });
  const extension = (wanted: string): Buffer | undefined => found.find(({ oid }) => oid === wanted)?.value;
  const [authority, scope] = [extension(AUTHORITY_KEY_ID), extension(ISSUING_DISTRIBUTION_POINT)];
  const limits = (scope ? DerReader.sequence(scope).rest() : []).map(({ tag }) => tag);
  const isDelta = extension(DELTA_INDICATOR) !== undefined;

  const numbered = "issue it again with a CRL number, which `openssl ca` adds once its config names a 'crlnumber' file";
  const flaws = [
    version !== 2 && `is version ${version}, which ztunnel refuses; ${numbered}`,
    nextUpdate === undefined && 'has no nextUpdate, which ztunnel requires; issue it again with one',
    isDelta && 'is a delta CRL, which ztunnel refuses; supply a complete CRL in its place',
    limits.includes(INDIRECT) && 'is an indirect CRL, which Envoy and ztunnel refuse; have each CA sign its own',
    (limits.includes(ONLY_SOME_REASONS) || limits.includes(ONLY_ATTRIBUTE_CERTIFICATES)) &&
      'covers only some reasons or attribute certificates, which ztunnel refuses; supply a complete CRL',
    found.length === 0 && `has no extensions, which ztunnel requires; ${numbered}`,
    found.some(({ oid, critical }) => critical && !UNDERSTOOD.includes(oid)) &&
      'has a critical extension that peers do not know; issue it again without that',
  ];
  return {
    authorityKeyId: authority && DerReader.sequence(authority).optional(0x80)?.content.toString('hex'),
    scope: scope?.toString('hex') ?? '',
    isDelta,
    isNumbered: extension(NUMBER) !== undefined,
    flaw: flaws.find((flaw) => flaw !== false),
  };
}
