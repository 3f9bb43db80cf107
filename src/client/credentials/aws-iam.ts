import { createHash, createPublicKey, type KeyObject } from 'node:crypto';
import { z } from 'zod';
import { spkiOf } from '../../pki/signer.js';
import { AWS_IAM_PREFIX, boundHeaders, GET_CALLER_IDENTITY } from '../../protocol/aws-tokens.js';
import { secureOrigin } from '../../runtime/http-text.js';
import { awsSigner } from './aws-signer.js';

export const awsIamCredentialSettings = z.strictObject({
  type: z.literal('aws-iam'),
  /** What the CA's verifier expects: by default, its trust domain. */
  audience: z.string().regex(/^[!-~]+$/, 'must be printable ASCII without spaces'),
  region: z.string().regex(/^[a-z0-9-]+$/, 'must be an AWS region, such as us-west-2'),
  endpoint: secureOrigin.optional(),
});

const VALID_SECONDS = 900;

/** A GetCallerIdentity request, signed with the AWS SDK's usual credentials and good only for certifying `key`. */
export async function awsIamToken(
  { audience, region, endpoint = `https://sts.${region}.amazonaws.com` }: z.output<typeof awsIamCredentialSettings>,
  key: KeyObject,
  now: number,
): Promise<string> {
  const signer = await awsSigner('sts', region);
  const keyHash = createHash('sha256')
    .update(spkiOf(key.type === 'public' ? key : createPublicKey(key)))
    .digest('hex');
  const url = new URL(endpoint);
  const { query } = await signer.presign(
    {
      method: 'GET',
      protocol: url.protocol,
      hostname: url.hostname,
      path: '/',
      query: { ...GET_CALLER_IDENTITY },
      headers: { host: url.host, ...boundHeaders(audience, keyHash) },
    },
    { expiresIn: VALID_SECONDS, signingDate: new Date(now) },
  );
  for (const [name, value] of Object.entries(query ?? {})) url.searchParams.set(name, String(value));
  return `${AWS_IAM_PREFIX}${keyHash}.${Buffer.from(url.href).toString('base64url')}`;
}
