import { createHash, createHmac } from 'node:crypto';
import type { SignatureV4 } from '@smithy/signature-v4';
import { withDeadline } from '../../runtime/deadline.js';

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

/** Signature Version 4, with the AWS SDK's usual credentials. They are fetched at first use, and renewed. */
export async function awsSigner(service: string, region: string): Promise<SignatureV4> {
  const [{ SignatureV4 }, { defaultProvider }] = await Promise.all([
    import('@smithy/signature-v4'),
    import('@aws-sdk/credential-provider-node'),
  ]);
  // The SDK's notice about its own future releases would be the one line of our log that is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const requestHandler = { requestTimeout: TIMEOUT, throwOnRequestTimeout: true, socketTimeout: TIMEOUT };
  const newProvider = () => defaultProvider({ clientConfig: { region, requestHandler } });
  let provider = newProvider();

  const credentials = () =>
    withDeadline(DEADLINE, (signal) => {
      const used = provider;
      // A provider's callers all wait for one fetch, and a hung credential_process or SSO never ends it.
      signal.addEventListener('abort', () => {
        if (provider === used) provider = newProvider();
      });
      return used();
    });
  return new SignatureV4({ service, region, credentials, sha256: Sha256 });
}
