import { isIP } from 'node:net';
import { InvalidArgumentError } from 'commander';

export type HeaderOption = readonly (readonly [name: string, value: string])[];
export type ClaimOption = readonly (readonly [path: readonly string[], value: string])[];

/** `NAME=VALUE`, or `NAME: VALUE` as curl takes it. */
export function header(text: string, earlier: HeaderOption = []): HeaderOption {
  const [, name, value = ''] = /^\s*(:?[^:=\s]+)\s*[:=](.*)$/s.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('write NAME=VALUE');
  // Versions of Envoy differ on whether a rule sees repeated headers joined or one by one.
  if (earlier.some(([other]) => other === name.toLowerCase()))
    throw new InvalidArgumentError('it is given twice; join the values with a comma');
  return [...earlier, [name.toLowerCase(), value.trim()]];
}

/** `NAME=VALUE`, or `NAME[INNER]=VALUE` for a nested claim. */
export function claim(text: string, earlier: ClaimOption = []): ClaimOption {
  const [, name, nested = '', value = ''] = /^\s*([^=[\]]+)((?:\[[^[\]]+\])*)=(.*)$/s.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('write NAME=VALUE, or NAME[INNER]=VALUE');
  return [...earlier, [[name.trim(), ...nested.split(/[[\]]/).filter(Boolean)], value]];
}

export function path(text: string): string {
  if (!text.startsWith('/')) throw new InvalidArgumentError('a path starts with a slash');
  return text;
}

export function address(text: string): string {
  if (!isIP(text.trim())) throw new InvalidArgumentError('it is not an IP address');
  return text.trim();
}
