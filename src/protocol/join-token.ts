import { randomBytes } from 'node:crypto';

/** `cjt1.<name>.<secret>.<pin>[.<pin>…]`. The pins let a new machine authenticate the CA before it sends the secret. */
export interface JoinToken {
  /** Public: what `token list` shows. */
  readonly name: string;
  readonly secret: string;
  /** The `caId` of each root that the CA's own certificate may chain to. */
  readonly pins: readonly string[];
}

const PREFIX = 'cjt1.';
const SHAPE = /^cjt1\.([0-9a-f]{16})\.([\w-]{43})((?:\.[\w-]{43}){1,64})$/;

export function looksLikeJoinToken(text: string): boolean {
  return text.startsWith(PREFIX);
}

export function newJoinToken(pins: readonly string[]): JoinToken {
  return { name: randomBytes(8).toString('hex'), secret: randomBytes(32).toString('base64url'), pins };
}

export function formatJoinToken({ name, secret, pins }: JoinToken): string {
  return PREFIX + [name, secret, ...pins.map((pin) => Buffer.from(pin, 'hex').toString('base64url'))].join('.');
}

export function parseJoinToken(text: string): JoinToken | undefined {
  const [, name, secret, pins] = SHAPE.exec(text.trim()) ?? [];
  if (name === undefined || secret === undefined || pins === undefined) return undefined;
  const digests = pins.slice(1).split('.');
  return { name, secret, pins: digests.map((pin) => Buffer.from(pin, 'base64url').toString('hex')) };
}
