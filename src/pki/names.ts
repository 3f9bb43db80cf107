import { isIP, isIPv4 } from 'node:net';
import { PkiError } from './error.js';

// GeneralName tags (RFC 5280, 4.2.1.6).
export const EMAIL = 0x81;
export const DNS_NAME = 0x82;
export const DIRECTORY_NAME = 0xa4;
export const URI = 0x86;
export const IP_ADDRESS = 0x87;

const LABEL = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;

/** A DNS name or an IP address that may go in a certificate, in lower case. */
export function parseHostName(text: string): string {
  const name = text.toLowerCase();
  const labels = name.replace(/^\*\./, '').split('.');
  // A name that ends in a number is a mistyped address (RFC 1123, 2.1).
  const isDnsName = name.length <= 253 && labels.every((label) => LABEL.test(label)) && !/(^|\.)\d+$/.test(name);
  if (isIP(name) ? name.includes('%') : !isDnsName) {
    throw new PkiError(`${JSON.stringify(text)} is neither a DNS name nor an IP address`);
  }
  return name;
}

export function ipToBytes(address: string): Buffer {
  if (isIPv4(address)) return Buffer.from(address.split('.').map(Number));
  const [head = [], tail = []] = shortestIpv6(address)
    .split('::')
    .map((half) => half.split(':').filter(Boolean));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill('0'), ...tail];
  return Buffer.from(groups.map((group) => group.padStart(4, '0')).join(''), 'hex');
}

export function ipFromBytes(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join('.');
  if (bytes.length !== 16) throw new PkiError('an IP address is neither 4 nor 16 octets long');
  return shortestIpv6(bytes.toString('hex').replace(/(.{4})(?!$)/g, '$1:'));
}

function shortestIpv6(address: string): string {
  return new URL(`http://[${address}]`).hostname.slice(1, -1);
}
