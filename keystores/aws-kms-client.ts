import { KMS } from '@aws-sdk/client-kms';
import type { BoundedCall } from './keystore.js';

export interface KmsOptions {
  readonly region?: string;
  readonly endpoint?: string;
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
  /** For a while, doubts an answer that these do not exist or are not ours. News of a key takes time to spread. */
  expectLag(...resources: string[]): void;
  close(): void;
}

const THROTTLED = 'ThrottlingException';
const TRANSIENT = [THROTTLED, 'KMSInternalException', 'DependencyTimeoutException', 'KeyUnavailableException'];
const LAGGING = ['NotFoundException', 'KMSInvalidStateException', 'AccessDeniedException'];
const ATTEMPTS = 5;
const LAG = 60_000;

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
export function connectKms({ region, endpoint, call }: KmsOptions): Kms {
  // The SDK's notice about its own future releases would be the one line of our log that is not JSON.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const api = new KMS({ region, endpoint, maxAttempts: 1 });
  const laggingUntil = new Map<string, number>();

  function sender(idempotent: boolean): Send {
    return (action, resource, request) => {
      const lagging = performance.now() < (laggingUntil.get(resource) ?? 0);
      function transient(error: unknown): boolean {
        const { name } = error as Error;
        return idempotent ? isTransient(error) || (lagging && LAGGING.includes(name)) : name === THROTTLED;
      }
      const limits = { attempts: ATTEMPTS, idempotent, transient };
      return call((abortSignal) => request(api, { abortSignal }), limits).catch((cause: unknown) => {
        throw describeFailure(action, resource, cause);
      });
    };
  }

  return {
    send: sender(true),
    sendOnce: sender(false),
    expectLag(...resources) {
      for (const resource of resources) laggingUntil.set(resource, performance.now() + LAG);
    },
    close: () => api.destroy(),
  };
}
