import { BlockList, isIP } from 'node:net';

export interface Cidr {
  readonly address: string;
  readonly prefixLength: number;
}

const familyOf = (address: string): 'ipv4' | 'ipv6' => (isIP(address) === 6 ? 'ipv6' : 'ipv4');

/** A bare address is a range of one. */
export function parseCidr(text: string): Cidr | undefined {
  const [, address = '', length] = /^([^/%]+)(?:\/(0|[1-9]\d*))?$/.exec(text) ?? [];
  const bits = familyOf(address) === 'ipv6' ? 128 : 32;
  const prefixLength = Number(length ?? bits);
  return isIP(address) && prefixLength <= bits ? { address, prefixLength } : undefined;
}

export function contains({ address, prefixLength }: Cidr, candidate: string): boolean {
  if (isIP(candidate) !== isIP(address)) return false;
  const range = new BlockList();
  range.addSubnet(address, prefixLength, familyOf(address));
  return range.check(candidate, familyOf(candidate));
}
