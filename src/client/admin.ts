import { Metadata, status } from '@grpc/grpc-js';
import { AdminClient, type AdminResponse } from '../generated/castellan/v1/admin.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import { MINUTE } from '../runtime/time.js';
import { type ClientSettings, channelTo, unary } from './client.js';

/** A list of a million certificates fits. */
const MAX_REPLY_BYTES = 512 * 1024 * 1024;
/** A rotation step may wait for a KMS or an upstream. */
const TIMEOUT = 2 * MINUTE;

const ERROR_OF: Readonly<Record<number, new (message: string) => Error>> = { 2: UsageError, 3: NeedsOperator };

export interface AdminConnection {
  /** Throws a `Refusal` if the caller may not do this, and otherwise what a local command would. */
  call(operation: string, input: object): Promise<unknown>;
  close(): void;
}

export function connectAdmin(settings: ClientSettings): AdminConnection {
  const grpc = new AdminClient(...channelTo(settings, MAX_REPLY_BYTES));
  const message = `${settings.server} does not serve admin commands; set admin.roles in its configuration`;
  const notServed = { result: '', failure: { message, exitCode: 1 } };
  return {
    async call(operation, input) {
      const { result, failure } = await unary<AdminResponse>({ timeout: TIMEOUT, ...settings }, (options, done) =>
        grpc.call({ operation, input: JSON.stringify(input) }, new Metadata(), options, (error, reply) =>
          error?.code === status.UNIMPLEMENTED ? done(null, notServed) : done(error, reply),
        ),
      );
      if (failure) throw new (ERROR_OF[failure.exitCode] ?? Error)(failure.message);
      return JSON.parse(result);
    },
    close: () => grpc.close(),
  };
}
