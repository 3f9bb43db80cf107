import type { Certificate } from '../certificate.js';
import { DerReader, tagged } from '../der.js';
import { EXTENSION, extensionName, POLICY_EXTENSIONS } from '../extension-ids.js';
import { DIRECTORY_NAME, DNS_NAME, EMAIL, URI } from '../names.js';
import { type Flaw, flaw, GO, WEBPKI } from './flaw.js';

const MAX_WEBPKI_INTERMEDIATES = 6;
const ANY_POLICY = Buffer.from('0604551d2000', 'hex');
const DNS_SUFFIX = /^(\.?\w([\w-]{0,61}\w)?(\.\w([\w-]{0,61}\w)?)*)?$/;
const WITHOUT = 'have it issued again without that';

/** For every CA on the path. */
export function nameFlaws({ permitted, excluded, extensions, uris, hosts }: Certificate): Flaw[] {
  const bases = [...permitted, ...excluded];
  const forms = bases.map(({ tag }) => tag);
  const hasOddDomain = bases.some(({ tag, content }) => tag === DNS_NAME && !DNS_SUFFIX.test(content.toString()));
  const constraints = extensions.get(EXTENSION.nameConstraints)?.value;
  const subtrees = (constraints ? DerReader.sequence(constraints).rest() : [])
    .filter(({ tag }) => tag === tagged(0) || tag === tagged(1))
    .flatMap(({ content }) => new DerReader(content).rest());
  const hasBounds = subtrees.some(({ content }) => new DerReader(content).rest().length > 1);
  const names = extensions.get(EXTENSION.subjectAltName);
  const hasOnlyOtherNames =
    names?.critical &&
    uris.length + hosts.length === 0 &&
    !DerReader.sequence(names.value)
      .rest()
      .some(({ tag }) => tag === EMAIL);
  return [
    ...flaw('has a URI name constraint', WITHOUT, forms.includes(URI) && WEBPKI),
    ...flaw('has a directoryName constraint', WITHOUT, forms.includes(DIRECTORY_NAME) && WEBPKI),
    ...flaw(
      'has a DNS constraint that is not a domain, which matters to leaves with a DNS name',
      'have it issued again with a plain domain there, such as example.org',
      hasOddDomain && WEBPKI,
    ),
    ...flaw('has a name constraint with a minimum or a maximum', WITHOUT, hasBounds && WEBPKI),
    ...flaw('has a critical subjectAltName with only unusual names', WITHOUT, hasOnlyOtherNames && GO),
  ];
}

/** For an intermediate CA that has `below` more between it and the leaf. Peers read none of this in a root. */
export function intermediateFlaws(ca: Certificate, below: number, leafHasPolicies: boolean): Flaw[] {
  const { extensions, maxPathLength = 0 } = ca;
  const policyConstraints = extensions.get(EXTENSION.policyConstraints)?.value;
  // How many certificates may follow before each must carry a policy (RFC 5280, 4.2.1.11).
  const skipped = policyConstraints && DerReader.sequence(policyConstraints).optional(0x80)?.content;
  const needsPolicy = skipped?.length === 1 && skipped.readUInt8() <= below + 1 && !leafHasPolicies;
  const mapsAnyPolicy = extensions.get(EXTENSION.policyMappings)?.value.includes(ANY_POLICY);
  return [
    ...POLICY_EXTENSIONS.flatMap((oid) =>
      flaw(
        `has a critical ${extensionName(oid)} extension`,
        'have it issued again with that extension not critical',
        extensions.get(oid)?.critical && WEBPKI,
      ),
    ),
    ...flaw('has requireExplicitPolicy, and leaves carry no policy', WITHOUT, needsPolicy && GO),
    ...flaw('maps anyPolicy', WITHOUT, mapsAnyPolicy && GO),
    ...flaw('has a path length above 255', WITHOUT, maxPathLength > 255 && WEBPKI),
    ...flaw(
      `is more than ${MAX_WEBPKI_INTERMEDIATES} intermediates above the leaf`,
      'use a shorter chain',
      below === MAX_WEBPKI_INTERMEDIATES && WEBPKI,
    ),
  ];
}
