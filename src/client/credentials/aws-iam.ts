import { createHash, createHmac, createPublicKey, type KeyObject } from 'node:crypto';
import { z } from 'zod';
import { spkiOf } from '../../pki/signer.js';
import { AWS_IAM_PREFIX, boundHeaders, GET_CALLER_IDENTITY } from '../../protocol/aws-tokens.js';
import { withDeadline } from '../../runtime/deadline.js';
import { secureOrigin } from '../../runtime/http-text.js';

export const awsIamCredentialSettings = z.strictObject({
  type: z.literal('aws-iam'),
  /** What the CA's verifier expects: by default, its trust domain. */
  audience: z.string().regex(/^[!-~]+$/, 'must be printable ASCII without spaces'),
  region: z.string().regex(/^[a-z0-9-]+$/, 'must be an AWS region, such as us-west-2'),
  endpoint: secureOrigin.optional(),
});

const VALID_SECONDS = 900;
const TIMEOUT = 5000;
/** For the SDK's whole chain of providers, some of which have no timeout. */
const DEADLINE = 4 * TIMEOUT;

/** SHA-256 and its HMAC, in the shape that the AWS signer asks for. */
class Sha256 {
  readonly #hash;

  constructor(secret?: string | ArrayBuffer | ArrayBufferView) {
    this.#hash = secret === undefined ? createHash('sha256') : createHmac('sha256', secret as string | Uint8Array);
  }

  update(data: string | ArrayBuffer | ArrayBufferView): void {
    this.#hash.update(data as string | Uint8Array);
  }

  async digest(): Promise<Uint8Array> {
    return this.#hash.digest();
  }
}

/** A GetCallerIdentity request, signed with the AWS SDK's usual credentials and good only for certifying `key`. */
export async function awsIamToken(
  { audience, region, endpoint = `https://sts.${region}.amazonaws.com` }: z.output<typeof awsIamCredentialSettings>,
  key: KeyObject,
  now: number,
): Promise<string> {
  const [{ SignatureV4 }, { defaultProvider }] = await Promise.all([
    import('@smithy/signature-v4'),
    import('@aws-sdk/credential-provider-node'),
  ]);
  // The SDK's notice about its own future releases would be the one line of our log that is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const requestHandler = { requestTimeout: TIMEOUT, throwOnRequestTimeout: true, socketTimeout: TIMEOUT };
  const provider = defaultProvider({ clientConfig: { region, requestHandler } });
  const credentials = await withDeadline(DEADLINE, () => provider());
  const keyHash = createHash('sha256')
    .update(spkiOf(key.type === 'public' ? key : createPublicKey(key)))
    .digest('hex');
  const url = new URL(endpoint);
  const { query } = await new SignatureV4({ service: 'sts', region, credentials, sha256: Sha256 }).presign(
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
