import { ServerInterceptingCall, type ServerInterceptor } from '@grpc/grpc-js';
import { SECOND } from '../runtime/time.js';

const RECEIVE_TIMEOUT = 20 * SECOND;

/**
 * Has the connection dropped if a call's request does not arrive whole in time. Ending only the call would not do: its
 * stream, with the part that has come, would stay until the client closed it.
 */
export function dropStalledCalls(drop: (peer: string) => void): ServerInterceptor {
  return (_method, call) =>
    new ServerInterceptingCall(call, {
      start(begin) {
        const timer = setTimeout(() => drop(call.getPeer()), RECEIVE_TIMEOUT).unref();
        begin({
          onReceiveHalfClose(next) {
            clearTimeout(timer);
            next();
          },
          onCancel: () => clearTimeout(timer),
        });
      },
    });
}
