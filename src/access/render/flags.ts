import type { Call } from '../explain.js';
import { isFields } from '../manifests/manifest.js';

/** One word of a POSIX shell command, whatever it has in it. */
export function quote(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", String.raw`'\''`)}'`;
}

function claimPairs(value: unknown, name: string): string[] {
  if (isFields(value))
    return Object.entries(value).flatMap(([key, child]) => claimPairs(child, name ? `${name}[${key}]` : key));
  return [value].flat().map((member) => `${name}=${member}`);
}

/** A call as the flags of `castellan access explain`. */
export function flagsOf({
  from,
  to,
  protocol,
  method,
  path,
  headers = {},
  onlyHeaders,
  claims,
  sourceIp,
  remoteIp,
  sni,
}: Call): string {
  const pairs = [
    ...Object.entries({ from, to, method: method ?? (protocol === 'http' && !path ? 'GET' : undefined), path }),
    ...Object.entries(headers).map(([name, value]) => ['header', `${name}=${value}`]),
    ...claimPairs(claims ?? {}, '').map((pair) => ['claim', pair]),
    ...Object.entries({ 'source-ip': sourceIp, 'remote-ip': remoteIp, sni }),
  ];
  return [
    ...pairs.flatMap(([name, value]) => (value === undefined ? [] : `--${name} ${quote(value)}`)),
    ...(onlyHeaders ? ['--only-headers'] : []),
    ...(protocol === 'tcp' ? ['--tcp'] : []),
  ].join(' ');
}
