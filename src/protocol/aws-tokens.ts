// How AWS proofs travel as bearer tokens. Each has a prefix, so that its verifier knows it by shape.

/** Followed by the instance's `rsa2048` signature, in base64 without line breaks. */
export const AWS_INSTANCE_PREFIX = 'aws-instance1.';

/** Followed by the hash of the key to certify, a dot, and the presigned URL in base64url. */
export const AWS_IAM_PREFIX = 'aws-iam1.';

export const GET_CALLER_IDENTITY = { Action: 'GetCallerIdentity', Version: '2011-06-15' } as const;

/**
 * The headers that a presigned GetCallerIdentity must cover. The CA supplies their values when it calls STS, so the
 * signature holds only for this CA and this key.
 */
export function boundHeaders(audience: string, keyHash: string): Record<string, string> {
  return { 'x-castellan-audience': audience, 'x-castellan-key': keyHash };
}
