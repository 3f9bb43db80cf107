import { type Metadata, type StatusObject, status } from '@grpc/grpc-js';
import type { Svid } from '../../client/svid.js';

export type CallStatus = Pick<StatusObject, 'code' | 'details'>;

const SECURITY_HEADER = 'workload.spiffe.io';

/** Why no call of the Workload API can be answered, if that is so. */
export function refusalOfCall(metadata: Metadata, held: Svid | undefined): CallStatus | undefined {
  // A program that has been tricked into making a request for someone else does not send this.
  if (String(metadata.get(SECURITY_HEADER)) !== 'true')
    return { code: status.INVALID_ARGUMENT, details: `send the header ${SECURITY_HEADER}: true` };
  return held ? undefined : { code: status.UNAVAILABLE, details: 'the agent has no certificate yet' };
}
