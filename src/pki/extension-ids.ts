/** The extensions of RFC 5280, each as the content of its OID, in hex. */
export const EXTENSION = {
  subjectKeyIdentifier: '551d0e',
  keyUsage: '551d0f',
  subjectAltName: '551d11',
  issuerAltName: '551d12',
  basicConstraints: '551d13',
  nameConstraints: '551d1e',
  crlDistributionPoints: '551d1f',
  certificatePolicies: '551d20',
  policyMappings: '551d21',
  authorityKeyIdentifier: '551d23',
  policyConstraints: '551d24',
  extendedKeyUsage: '551d25',
  inhibitAnyPolicy: '551d36',
  authorityInfoAccess: '2b06010505070101',
} as const;

/** Go and OpenSSL know these, and rustls-webpki does not. No peer asks for a policy, so we judge none either. */
export const POLICY_EXTENSIONS: readonly string[] = [
  EXTENSION.certificatePolicies,
  EXTENSION.policyMappings,
  EXTENSION.policyConstraints,
  EXTENSION.inhibitAnyPolicy,
];

/** Go and OpenSSL both accept these when they are marked critical. */
export const MAY_BE_CRITICAL: readonly string[] = [
  EXTENSION.keyUsage,
  EXTENSION.subjectAltName,
  EXTENSION.basicConstraints,
  EXTENSION.nameConstraints,
  EXTENSION.crlDistributionPoints,
  EXTENSION.extendedKeyUsage,
  ...POLICY_EXTENSIONS,
];

/** An extension's name as OpenSSL's settings spell it, or else its OID. */
export function extensionName(oid: string): string {
  return Object.entries(EXTENSION).find(([, known]) => known === oid)?.[0] ?? dotted(oid);
}

/** X.690, 8.19: arcs in base 128, with the first two joined. */
function dotted(oid: string): string {
  const arcs = [0];
  for (const octet of Buffer.from(oid, 'hex')) {
    arcs.push((arcs.pop() ?? 0) * 128 + (octet & 0x7f));
    if (octet < 0x80) arcs.push(0);
  }
  const [joined = 0, ...rest] = arcs.slice(0, -1);
  const first = Math.min(2, Math.floor(joined / 40));
  return [first, joined - 40 * first, ...rest].join('.');
}
