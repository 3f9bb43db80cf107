import { Metadata, status } from '@grpc/grpc-js';
import { CrlsClient, type GetCrlsResponse } from '../generated/castellan/v1/crls.js';
import { SECOND } from '../runtime/time.js';
import { type ClientSettings, channelTo, DEFAULT_TIMEOUT, unary } from './client.js';

const MAX_REPLY_BYTES = 32 * 1024 * 1024;
/** The CA holds a call for 25 seconds. */
const WAIT_TIMEOUT = 35 * SECOND;

/**
 * Calls `onCrls` with the CA's CRLs as PEM, at once, at each change and at least every 25 seconds, over one connection.
 * It ends only by failing, or if the CA is not set up for CRLs. A CA that lacks the call is not.
 */
export async function watchCrls(settings: ClientSettings, onCrls: (pem: string) => Promise<void>): Promise<void> {
  const grpc = new CrlsClient(...channelTo(settings, MAX_REPLY_BYTES));
  let [version, pem] = ['', ''];
  try {
    do {
      const timeout = version ? WAIT_TIMEOUT : (settings.timeout ?? DEFAULT_TIMEOUT);
      const reply = await unary<GetCrlsResponse>({ ...settings, timeout }, (options, done) =>
        grpc.getCrls({ version }, new Metadata(), options, (error, answer) =>
          error?.code === status.UNIMPLEMENTED ? done(null, { version: '', pem: '' }) : done(error, answer),
        ),
      );
      if (reply.version !== version) ({ version, pem } = reply);
      await onCrls(pem);
    } while (version);
  } finally {
    grpc.close();
  }
}
