import { BlockList } from 'node:net';

// Envoy's matchers, in their JSON form. One that is not known here is an error, never a mismatch.

/** Calls the handler for the one field of a protobuf `oneof` that is set. */
export function oneOf<T>(message: object, handlers: Record<string, (value) => T>): T {
  const field = Object.keys(message).find((name) => name in handlers);
  if (!field) throw new Error(`the oracle cannot interpret ${JSON.stringify(message)}`);
  return handlers[field](message[field]);
}

export function stringMatches(matcher, text: string | undefined): boolean {
  if (text === undefined) return false;
  const fold = (value: string) => (matcher.ignoreCase ? value.toLowerCase() : value);
  return oneOf(matcher, {
    exact: (value) => fold(text) === fold(value),
    prefix: (value) => fold(text).startsWith(fold(value)),
    suffix: (value) => fold(text).endsWith(fold(value)),
    safeRegex: ({ regex }) => new RegExp(`^(?:${regex})$`).test(text),
  });
}

function valueMatches(matcher, value: unknown): boolean {
  return oneOf(matcher, {
    stringMatch: (inner) => typeof value === 'string' && stringMatches(inner, value),
    listMatch: (list) => Array.isArray(value) && value.some((member) => valueMatches(list.oneOf, member)),
    orMatch: ({ valueMatchers }) => valueMatchers.some((inner) => valueMatches(inner, value)),
  });
}

export function metadataMatches({ filter, path, value }, metadata: object) {
  const found = path.reduce((within, { key }) => within?.[key], metadata[filter]);
  return valueMatches(value, found);
}

export function headerMatches(matcher, headers: Record<string, string> | undefined) {
  const value = headers?.[matcher.name.toLowerCase()];
  return oneOf(matcher, {
    presentMatch: () => value !== undefined,
    stringMatch: (inner) => stringMatches(inner, value),
  });
}

export function inRange({ addressPrefix, prefixLen = 0 }, ip: string | undefined) {
  const range = new BlockList();
  range.addSubnet(addressPrefix, prefixLen, addressPrefix.includes(':') ? 'ipv6' : 'ipv4');
  return ip !== undefined && range.check(ip);
}

/** In a URI template, `*` is one segment and `**` is any run of them. Both take only these characters. */
export function templateMatches(template: string, path: string | undefined) {
  const literal = "-a-zA-Z0-9._~%!$&'()+,;:@=";
  const operators = { '*': `[${literal}]+`, '**': `[${literal}/]*` };
  const segments = template.split('/').map((segment) => operators[segment] ?? segment.replace(/\W/g, '\\$&'));
  return path !== undefined && new RegExp(`^${segments.join('/')}$`).test(path);
}
