import { randomInt } from 'node:crypto';
import { DerReader, encode } from '../../src/pki/der.js';

export const pick = <T>(choices: readonly T[]) => choices[randomInt(choices.length)] as T;

const OCTETS = [
  0, 1, 2, 3, 4, 5, 6, 0x0a, 0x17, 0x18, 0x30, 0x31, 0x7f, 0x80, 0x81, 0x82, 0x86, 0x87, 0xa0, 0xa1, 0xff,
];
const WORDS = ['-----', '-----BEGIN ', '-----END ', '\r\n', ' ', '=', '/', '.', '..', '%2e', '@', ':', '\uFEFF', 'e9'];

function mutateBytes(input: Buffer, donor: Buffer) {
  const at = randomInt(input.length + 1);
  const from = randomInt(donor.length + 1);
  const [dropped, added] = pick<() => [number, Buffer]>([
    () => [1, Buffer.of((input[at] ?? 0) ^ (1 << randomInt(8)))],
    () => [randomInt(2), Buffer.of(pick(OCTETS))],
    () => [randomInt(2), Buffer.of(randomInt(256))],
    () => [randomInt(4), Buffer.from(pick(WORDS))],
    () => [randomInt(64), Buffer.alloc(0)],
    () => [0, Buffer.alloc(randomInt(64), input[at] ?? 0)],
    () => [randomInt(32), donor.subarray(from, from + randomInt(64))],
  ])();
  return Buffer.concat([input.subarray(0, at), added, input.subarray(at + dropped)]);
}

function elementsOf(input: Buffer) {
  try {
    return new DerReader(input).rest();
  } catch {
    return [];
  }
}

/** Where the input is DER, this mostly changes one element and mends the lengths around it, to get past the framing. */
export function mutate(input: Buffer, donor: Buffer): Buffer {
  const elements = elementsOf(input);
  if (elements.length === 0 || randomInt(16) === 0) return mutateBytes(input, donor);
  const chosen = pick(elements);
  const { tag, bytes, content } = chosen;
  const reshaped = [[], [bytes, bytes], [encode(tag)], [encode(pick(OCTETS), content)]];
  const replacement = randomInt(8) === 0 ? pick(reshaped) : [encode(tag, mutate(content, donor))];
  return Buffer.concat(elements.flatMap((element) => (element === chosen ? replacement : element.bytes)));
}
