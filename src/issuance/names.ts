import { isIP } from 'node:net';
import { ipFromBytes, ipToBytes, parseHostName } from '../pki/names.js';
import { type Reason, refusal } from '../protocol/reasons.js';
import { parseTemplate, type Template } from '../protocol/template.js';

// The names that policy puts beside a SPIFFE ID. A value fills one part of one name, and can do nothing else.

export type Values = Readonly<Record<string, string>>;

/** A host name of the control plane, or a pattern for those that are not known in advance. */
export type ReservedName = string | RegExp;

export interface NameTemplates {
  readonly dnsNames: readonly Template[];
  readonly ipAddresses: readonly Template[];
  readonly commonName?: Template;
}

/** RFC 5280, appendix A.1. */
const MAX_COMMON_NAME = 64;

function parseDnsName(text: string): string {
  const name = parseHostName(text);
  if (isIP(name)) throw new Error(`${name} is an IP address, not a DNS name`);
  return name;
}

const isAddress = (text: string): boolean => isIP(text) !== 0 && !text.includes('%');
const shortest = (address: string): string => ipFromBytes(ipToBytes(address));

function parseIpAddress(text: string): string {
  if (!isAddress(text)) throw new Error(`${JSON.stringify(text)} is not an IP address`);
  const address = shortest(text);
  // Go takes this form for the IPv4 address itself, so it would be a way round reserved names and name constraints.
  if (/^::ffff:\w+:\w+$/.test(address)) throw new Error(`${text} is an IPv4 address in IPv6 form; write it as IPv4`);
  if (address === '0.0.0.0' || address === '::') throw new Error(`${text} is no machine's address`);
  return address;
}

/** It has no wildcard, and nothing that a program which prints a subject would have to escape. */
function parseCommonName(text: string): string {
  if (!/^\w([\w .:@-]*\w)?$/.test(text)) {
    const allowed = 'letters, digits and _, and between them spaces and . : @ -';
    throw new Error(`${JSON.stringify(text)} cannot be a common name, which may have ${allowed}`);
  }
  if (text.length > MAX_COMMON_NAME) throw new Error(`a common name has at most ${MAX_COMMON_NAME} characters`);
  return text;
}

const isOnePlaceholder = (text: string): boolean => /^\{\w+\}$/.test(text);

export const dnsNameTemplate = (text: string): Template => parseTemplate(text, '.', parseDnsName);
export const commonNameTemplate = (text: string): Template => parseTemplate(text, '.', parseCommonName);

/** A placeholder is the whole address, or is within one of its numbers. */
export function ipAddressTemplate(text: string): Template {
  return parseTemplate(text, text.includes(':') ? ':' : '.', () => {
    if (isOnePlaceholder(text) || isAddress(text.replace(/\{\w+\}/g, '1'))) return;
    throw new Error(`${JSON.stringify(text)} cannot make an IP address; write one like 10.0.0.7, 10.0.0.{n} or {ip}`);
  });
}

// In lower case only, or two IDs that differ by case would share a name.
const isLabel = (value: string): boolean => /^[a-z0-9-]+$/.test(value);
const isWord = (value: string): boolean => /^[a-z0-9_-]+$/.test(value);
const isNumber = (value: string): boolean => /^(0|[1-9a-f][0-9a-f]*)$/.test(value);

/** Whether a client that looks for one of these names would accept the other. */
function overlap(a: string, b: string): boolean {
  const wildcardOver = (name: string): string => name.replace(/^[^.]+/, '*');
  return a === b || a === wildcardOver(b) || b === wildcardOver(a);
}

/** A name from another CA's certificate may be in any case, and some clients honour a wildcard such as `ca*`. */
function normalised(name: string): string {
  if (isAddress(name)) return shortest(name);
  return name
    .toLowerCase()
    .replace(/\.$/, '')
    .replace(/^[^.]*\*[^.]*/, '*');
}

function passesFor(name: string, own: ReservedName): boolean {
  if (own instanceof RegExp) return own.test(name);
  return isIP(name) || isIP(own) ? name === normalised(own) : overlap(name, normalised(own));
}

interface Form {
  readonly what: string;
  readonly invalid: Reason;
  readonly reserved: Reason;
  fill(template: Template, values: Values): string;
}

const DNS_NAME: Form = {
  what: 'a DNS name',
  invalid: 'dns_name_invalid',
  reserved: 'dns_name_reserved',
  fill: (template, values) => parseDnsName(template.fill(values, isLabel)),
};
const IP_ADDRESS: Form = {
  what: 'an IP address',
  invalid: 'ip_address_invalid',
  reserved: 'ip_address_reserved',
  fill: (template, values) =>
    parseIpAddress(template.fill(values, isOnePlaceholder(template.text) ? isAddress : isNumber)),
};
// Many clients take the common name for a host name, so the same names are reserved.
const COMMON_NAME: Form = {
  what: 'a common name',
  invalid: 'common_name_invalid',
  reserved: 'common_name_reserved',
  fill: (template, values) => parseCommonName(template.fill(values, isWord)),
};

/** Fills in a rule's names. Throws a `Refusal` if one cannot be made, or could pass for one of `reserved`. */
export function namesOf(
  { dnsNames, ipAddresses, commonName }: NameTemplates,
  values: Values,
  reserved: readonly ReservedName[],
): { hosts: string[]; commonName?: string } {
  function make(form: Form, template: Template): string {
    let name: string;
    try {
      name = form.fill(template, values);
    } catch (cause) {
      throw refusal(form.invalid, `policy cannot make ${form.what} for this identity`, { cause });
    }
    if (!reserved.some((own) => passesFor(normalised(name), own))) return name;
    throw refusal(form.reserved, `${name} would let its holder pose as the CA or istiod`);
  }
  const hosts = [
    ...dnsNames.map((template) => make(DNS_NAME, template)),
    ...ipAddresses.map((template) => make(IP_ADDRESS, template)),
  ];
  return { hosts: [...new Set(hosts)], commonName: commonName && make(COMMON_NAME, commonName) };
}

export function placeholdersOf({ dnsNames, ipAddresses, commonName }: NameTemplates): Set<string> {
  return new Set([...dnsNames, ...ipAddresses, commonName].flatMap((template) => template?.names ?? []));
}
