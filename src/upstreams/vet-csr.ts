import type { VerifiedCsr } from '../pki/csr.js';
import { BOOLEAN, DerReader, INTEGER, OCTET_STRING, OID, SEQUENCE, SET, tagged } from '../pki/der.js';
import { PkiError } from '../pki/error.js';
import { CLIENT_AUTH, DIGITAL_SIGNATURE, readExtensions, SERVER_AUTH } from '../pki/extensions.js';
import type { Names } from '../pki/name-constraints.js';
import { refusal } from '../protocol/reasons.js';
import { namesRequired } from '../protocol/required-names.js';
import type { Refusal } from '../runtime/errors.js';
import { strayName, uncarriedName } from './names.js';

// Attribute types and extensions, as the content of their OIDs.
const ORGANIZATION = '55040a';
const EXTENSION_REQUEST = '2a864886f70d01090e';
const [KEY_USAGE, ALTERNATIVE_NAMES, BASIC_CONSTRAINTS, EXTENDED_KEY_USAGE] = ['551d0f', '551d11', '551d13', '551d25'];
export const KEY_ENCIPHERMENT = 0x20;

type Usages = Pick<ReturnType<typeof readExtensions>, 'keyUsage' | 'extendedKeyUsage'>;

export interface Vetted {
  /** What an upstream may hold against the CSR. Only its sender can mend that, since it is signed. */
  readonly flaw?: string;
}

/**
 * Throws a `Refusal` unless the CSR would be harmless even if an upstream copied all of it. To refuse the certificate
 * afterwards would be too late: the caller may be able to read it at the upstream.
 */
export function vetCsr(csr: VerifiedCsr, approved: Names, { copiesNames }: { copiesNames: boolean }): Vetted {
  let requested: ReturnType<typeof readRequest>;
  try {
    requested = readRequest(csr);
  } catch (error) {
    throw error instanceof PkiError ? notForwardable(error.message) : error;
  }
  const { names, flaw } = requested;
  if (strayName(names, approved))
    throw notForwardable(`it names something other than ${[...approved.uris, ...approved.hosts].join(', ')}`);
  if (copiesNames && uncarriedName(names, approved)) throw namesRequired(approved);
  return { flaw };
}

/** The usages that a vetted CSR asks for. Both are absent from most. */
export function requestedUsages(der: Buffer): Usages {
  return readRequest({ der }).usages;
}

export function notForwardable(cause: string): Refusal {
  return refusal('csr_not_forwardable', `the CSR cannot go to the upstream CA: ${cause}`);
}

function readRequest({ der }: Pick<VerifiedCsr, 'der'>): Vetted & { names: Names; usages: Usages } {
  const fields = DerReader.sequence(der).enter(SEQUENCE);
  fields.next(INTEGER); // version
  const subject = fields.next(SEQUENCE).content;
  fields.next(SEQUENCE); // key
  if (!isBlank(subject)) throw new PkiError('its subject must be empty');

  const list = requestedExtensions(fields.optional(tagged(0))?.content);
  const critical = criticalityOf(list);
  const extensions = readExtensions(list);
  const { keyUsage = 0, extendedKeyUsage = [], hasOtherNames, uris, hosts } = extensions;
  if (keyUsage & ~(DIGITAL_SIGNATURE | KEY_ENCIPHERMENT))
    throw new PkiError('it asks for a key usage other than digitalSignature and keyEncipherment');
  if (extendedKeyUsage.some((usage) => usage !== SERVER_AUTH && usage !== CLIENT_AUTH))
    throw new PkiError('it asks for an extended key usage other than serverAuth and clientAuth');
  if (hasOtherNames) throw new PkiError('it has a name that is not a URI, a DNS name or an IP address');

  const flawed = subject.length === 0 && critical.get(ALTERNATIVE_NAMES) === false;
  const flaw = 'its subject is empty and its alternative names are not critical, which RFC 5280 forbids';
  return { names: { uris, hosts }, usages: extensions, flaw: flawed ? flaw : undefined };
}

/** Empty, or `O=""` as Istio's agent writes it. */
function isBlank(subject: Buffer): boolean {
  if (subject.length === 0) return true;
  const attribute = only(only(new DerReader(subject), SET), SEQUENCE);
  const [type, value, more] = attribute?.rest() ?? [];
  return type?.tag === OID && type.content.toString('hex') === ORGANIZATION && value?.content.length === 0 && !more;
}

/** Reads into the next element, if that is the last one and has this tag. */
function only(reader: DerReader | undefined, tag: number): DerReader | undefined {
  const [element, another] = reader?.rest() ?? [];
  return element?.tag === tag && !another ? new DerReader(element.content) : undefined;
}

/** Parsers differ on repeated attributes and on Microsoft's own extension request, so exactly one form is allowed. */
function requestedExtensions(attributes: Buffer | undefined): Buffer | undefined {
  if (!attributes?.length) return undefined;
  const attribute = only(new DerReader(attributes), SEQUENCE);
  const values = attribute?.next(OID).content.toString('hex') === EXTENSION_REQUEST && only(attribute, SET);
  const [list, another] = values ? values.rest() : [];
  if (!list || another) throw new PkiError('it has an attribute other than one extension request');
  return list.bytes;
}

/** Whether each extension is critical. Each must be a known one, with nothing after it for another parser to find. */
function criticalityOf(list: Buffer | undefined): Map<string, boolean> {
  const critical = new Map<string, boolean>();
  for (const { bytes } of list ? DerReader.sequence(list).rest() : []) {
    const extension = DerReader.sequence(bytes);
    const oid = extension.next(OID).content.toString('hex');
    if (![KEY_USAGE, ALTERNATIVE_NAMES, BASIC_CONSTRAINTS, EXTENDED_KEY_USAGE].includes(oid))
      throw new PkiError('it asks for an extension other than alternative names, key usages and basic constraints');
    critical.set(oid, Boolean(extension.optional(BOOLEAN)?.content[0]));
    const value = new DerReader(extension.next(OCTET_STRING).content);
    extension.end();
    const { content } = value.any();
    value.end();
    // DER leaves out CA:FALSE, which is the default, but some encoders write it.
    if (oid === BASIC_CONSTRAINTS && !['', '010100'].includes(content.toString('hex')))
      throw new PkiError('it asks for a CA certificate');
    if (oid === KEY_USAGE && content.subarray(2).some(Boolean)) throw new PkiError('it asks for decipherOnly');
  }
  return critical;
}
