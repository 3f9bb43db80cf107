import type { ServiceError } from '@grpc/grpc-js';
import { REASON_TRAILER, STATUS_OF } from '../protocol/grpc-status.js';
import { Refusal, type RefusalKind } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { parseProxy, proxyVariable } from './proxy.js';

const UNTRUSTED =
  /unable to verify the first certificate|unable to get (?:local )?issuer certificate|self.signed certificate/;
/** Node's words. What it lists is empty if the certificate has no name of that kind. */
const WRONG_NAME = /altnames: (?:Host: (\S+)\.|IP: (\S+)) is not (?:in the )?cert's (?:altnames|list|CN): ?(.*)/;

/** What a failed call to `server` means. */
export function refusalOf({ code, details, metadata }: ServiceError, server: string, proxy?: string): Refusal {
  const kinds = Object.keys(STATUS_OF) as RefusalKind[];
  const kind = kinds.find((candidate) => STATUS_OF[candidate] === code) ?? 'unavailable';
  const [reason = kind === 'unavailable' ? 'unreachable' : kind] = metadata.get(REASON_TRAILER);
  if (reason !== 'unreachable') return new Refusal(kind, String(reason), `${server} refused: ${details}`);
  const route = proxy === undefined ? '' : ` through the proxy ${parseProxy(proxy).address}`;
  const unused = proxy === undefined && proxyVariable();
  const note = unused
    ? `; $${unused} is not used: to go through a proxy, name it with --proxy or the proxy setting`
    : '';
  return new Refusal(kind, reason, `${server} cannot be reached${route}: ${describeFailure(details)}${note}`);
}

/** Node 24 follows an untrusted certificate with advice to use the system's roots, which are never consulted here. */
function describeFailure(details: string): string {
  const [, outOfDate] = /certificate (is not yet valid|has expired)/.exec(details) ?? [];
  if (outOfDate)
    return `its certificate or a root ${outOfDate} by this machine's clock, which says ${formatTime(Date.now())}; check that clock, and the CA's`;
  const plain = details.replace(/\.? Resolution note: *$/, '');
  const [, host, address, names] = WRONG_NAME.exec(plain) ?? [];
  if (host ?? address)
    return `its certificate is not for ${host ?? address}${names ? ` but for ${names}` : ''}; add that name to server.names in the CA's configuration, or give one that is there with --server-name`;
  const [untrusted] = UNTRUSTED.exec(details) ?? [];
  if (!untrusted) return plain;
  return `its certificate is not under the roots that we trust (${untrusted}); check the address, or get its present roots or a new join token`;
}
