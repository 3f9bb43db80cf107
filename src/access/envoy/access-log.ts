import { extension, type Message } from './config.js';
import { type Layer, rbacNamespace, type Shadow, shadowKey } from './filters.js';

/** A line of JSON on standard output for each inbound call. No text from a manifest is part of the format. */
export function accessLog(layer: Layer): Message {
  const shadow = (name: Shadow, what: Parameters<typeof shadowKey>[1] = 'effective_policy_id'): string =>
    `%DYNAMIC_METADATA(${rbacNamespace(layer)}:${shadowKey(name, what)})%`;
  // The query is left out, since it may hold a token.
  const request = { method: '%REQ(:METHOD)%', path: '%PATH(NQ:PATH)%', status: '%RESPONSE_CODE%' };
  const fields = {
    time: '%START_TIME%',
    from: '%DOWNSTREAM_DIRECT_REMOTE_ADDRESS%',
    to: '%DOWNSTREAM_LOCAL_ADDRESS%',
    identity: '%DOWNSTREAM_PEER_URI_SAN%',
    ...(layer === 'http' && request),
    details: layer === 'http' ? '%RESPONSE_CODE_DETAILS%' : '%CONNECTION_TERMINATION_DETAILS%',
    custom: shadow('custom'),
    audit: shadow('audit'),
    dry_run_deny: shadow('dry_run_deny'),
    dry_run_allow: shadow('dry_run_allow'),
    dry_run_allow_result: shadow('dry_run_allow', 'engine_result'),
  };
  return extension('log', 'access_loggers.stream.v3.StdoutAccessLog', { log_format: { json_format: fields } });
}
