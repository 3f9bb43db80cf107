import { namesIn } from '../evaluate/request.js';
import type { Attribute } from '../rules/condition.js';
import { escapeRegex, type Pattern, templateRegex } from '../rules/pattern.js';
import { extension, type Message } from './config.js';

export const JWT_FILTER = 'envoy.filters.http.jwt_authn';
export const JWT_PAYLOAD = 'payload';

/** In RE2 a dot matches neither a line break nor a byte that is not UTF-8, and a caller can send both. */
const ANY_BYTE = '\\C';

const regex = (source: string): Message => ({ safe_regex: { regex: source } });

export function stringMatcher(pattern: Pattern): Message {
  switch (pattern.type) {
    case 'present':
      return regex(`${ANY_BYTE}*`);
    case 'nonEmpty':
      return regex(`${ANY_BYTE}+`);
    case 'wildcard':
      return regex(pattern.parts.map(escapeRegex).join(`${ANY_BYTE}*`));
    case 'regex':
      return regex(pattern.value);
    case 'template':
      return regex(templateRegex(pattern.value));
    case 'cidr':
      throw new Error('an address range is not text');
  }
  return { [pattern.type]: pattern.value, ignore_case: pattern.ignoreCase };
}

export const uriSan = (matcher: Message): Message => ({ san_type: 'URI', matcher });

/** Envoy tests these in a policy's `principals`, and the others in its `permissions`. */
export const isOfCaller = (attribute: Attribute): boolean => /^(source|remote)\./.test(attribute);

/** An RBAC principal or permission. */
export function matcherOf(attribute: Attribute, pattern: Pattern): Message {
  if (pattern.type === 'cidr') {
    const field = { 'source.ip': 'direct_remote_ip', 'remote.ip': 'remote_ip' }[attribute as string];
    return { [field ?? 'destination_ip']: { address_prefix: pattern.address, prefix_len: pattern.prefixLength } };
  }
  if (attribute === 'destination.port' && pattern.type === 'exact') return { destination_port: Number(pattern.value) };
  const text = stringMatcher(pattern);
  const header = (name: string): Message => ({ header: { name, string_match: text } });
  switch (attribute) {
    case 'source.principal':
      // The older `authenticated` also tries DNS names and the subject, where a wildcard could find `/ns/NAME/`.
      return {
        custom: extension('mtls', 'rbac.principals.mtls_authenticated.v3.Config', { san_matcher: uriSan(text) }),
      };
    case 'connection.sni':
      return { requested_server_name: text };
    case 'request.host':
      return header(':authority');
    case 'request.method':
      return header(':method');
    case 'request.path':
      return { url_path: { path: text } };
  }
  if (attribute.startsWith('request.headers')) return header(namesIn(attribute)[0] ?? '');
  if (attribute.startsWith('request.auth.claims')) return claim(namesIn(attribute), { string_match: text });
  throw new Error(`Envoy has no matcher for ${attribute}`);
}

function claim(names: readonly string[], value: Message): Message {
  const path = [JWT_PAYLOAD, ...names].map((key) => ({ key }));
  const itselfOrMember = { or_match: { value_matchers: [value, { list_match: { one_of: value } }] } };
  return { sourced_metadata: { metadata_matcher: { filter: JWT_FILTER, path, value: itselfOrMember } } };
}
