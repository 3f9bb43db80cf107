import { KMS } from '@aws-sdk/client-kms';
import type { BoundedCall } from './keystore.js';

export interface KmsOptions {
  readonly region?: string;
  readonly endpoint?: string;
  /** For each request, to KMS or to where the credentials come from. */
  readonly timeout: number;
  readonly call: BoundedCall;
}

type Send = <T>(
  action: string,
  resource: string,
  request: (api: KMS, http: { abortSignal: AbortSignal }) => Promise<T>,
) => Promise<T>;

export interface Kms {
  readonly send: Send;
  /** For a request that must not take effect twice. It is sent again only if KMS says that it was throttled. */
  readonly sendOnce: Send;
  close(): void;
}

const THROTTLED = 'ThrottlingException';
const TRANSIENT = [
  THROTTLED,
  'TimeoutError',
  'KMSInternalException',
  'DependencyTimeoutException',
  'KeyUnavailableException',
];
const ATTEMPTS = 5;

/** Whether `error`, as {@link Kms} throws it, came from one of these KMS exceptions. */
export function isKmsError(error: unknown, ...names: string[]): boolean {
  return error instanceof Error && error.cause instanceof Error && names.includes(error.cause.name);
}

function isTransient(error: unknown): boolean {
  const { name, syscall, code, $metadata } = error as NodeJS.ErrnoException & {
    $metadata?: { httpStatusCode?: number };
  };
  return (
    TRANSIENT.includes(name) ||
    syscall !== undefined ||
    code === 'ECONNRESET' ||
    ($metadata?.httpStatusCode ?? 0) >= 500
  );
}

function describeFailure(action: string, resource: string, cause: unknown): Error {
  const messages: Record<string, string> = {
    AccessDeniedException: `AWS denies kms:${action} on ${resource}; allow it in the IAM policy and the key policy`,
    CredentialsProviderError: 'there are no AWS credentials; give the pod or machine a role, or set AWS_PROFILE',
    DisabledException: `KMS key ${resource} is disabled; enable it`,
  };
  return new Error(messages[(cause as Error).name] ?? `kms:${action} on ${resource} failed`, { cause });
}

/** Credentials come from the SDK's usual chain. Retries are ours, since the SDK's would repeat CreateKey. */
export function connectKms({ region, endpoint, timeout, call }: KmsOptions): Kms {
  // The SDK's notice about its own future releases would be the one line of our log that is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  // The SDK's client for STS inherits this. It has no timeout of its own, and does not see our signal.
  const requestHandler = { requestTimeout: timeout, throwOnRequestTimeout: true, socketTimeout: timeout };
  const newClient = (): KMS => new KMS({ region, endpoint, maxAttempts: 1, requestHandler });
  let api = newClient();

  function sender(idempotent: boolean): Send {
    const transient = (error: unknown): boolean =>
      idempotent ? isTransient(error) : (error as Error).name === THROTTLED;
    return (action, resource, request) => {
      function attempt(abortSignal: AbortSignal): ReturnType<typeof request> {
        const used = api;
        // A client's calls all wait for one fetch of credentials, and a hung credential_process or SSO never ends it.
        abortSignal.addEventListener('abort', () => {
          if (api === used) api = newClient();
        });
        return request(used, { abortSignal });
      }
      const limits = { attempts: ATTEMPTS, idempotent, transient };
      return call(attempt, limits).catch((cause: unknown) => {
        throw describeFailure(action, resource, cause);
      });
    };
  }

  return {
    send: sender(true),
    sendOnce: sender(false),
    close: () => api.destroy(),
  };
}
