import { status } from '@grpc/grpc-js';
import type { RefusalKind } from '../runtime/errors.js';

// How a refusal travels. Its reason code and request ID are in the status message too, for clients that log only that.

export const STATUS_OF: Readonly<Record<RefusalKind, status>> = {
  unauthenticated: status.UNAUTHENTICATED,
  denied: status.PERMISSION_DENIED,
  invalid: status.INVALID_ARGUMENT,
  unavailable: status.UNAVAILABLE,
  overloaded: status.RESOURCE_EXHAUSTED,
  internal: status.INTERNAL,
};

export const REASON_TRAILER = 'castellan-reason';
export const REQUEST_ID_TRAILER = 'castellan-request-id';
