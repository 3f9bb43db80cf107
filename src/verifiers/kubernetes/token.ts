import { z } from 'zod';
import { SECOND } from '../../runtime/time.js';

/** A service account token, taken apart. None of it has been checked. */
export interface Token {
  readonly text: string;
  /** What the signature covers. */
  readonly signed: string;
  readonly signature: string;
  readonly keyId?: string;
  readonly issuer: string;
  readonly subject: string;
  readonly audiences: readonly string[];
  readonly notBefore: number;
  /** Absent from the old tokens that were kept in Secrets. */
  readonly expiry?: number;
  readonly namespace: string;
  readonly account: string;
  readonly accountUid?: string;
  readonly pod?: Reference;
  /** Whether it lives and dies with a Secret or a Node. */
  readonly otherwiseBound: boolean;
}

export interface Reference {
  readonly name: string;
  readonly uid: string;
}

const JWT = /^([\w-]+)\.([\w-]+)\.([\w-]+)$/;
const SUBJECT = /^system:serviceaccount:([a-z0-9-]{1,63}):([a-z0-9][a-z0-9.-]{0,252})$/;
const LEGACY_ISSUER = 'kubernetes/serviceaccount';

const reference = z.object({ name: z.string(), uid: z.string() }).optional();
const headerFields = z.object({ kid: z.string().optional() });
const claimFields = z.object({
  iss: z.string(),
  sub: z.string(),
  aud: z.union([z.array(z.string()), z.string()]).default([]),
  nbf: z.number().default(0),
  exp: z.number().optional(),
  'kubernetes.io': z
    .object({ serviceaccount: reference, pod: reference, secret: z.unknown().optional(), node: z.unknown().optional() })
    .optional(),
});

/** Gives undefined for anything that Kubernetes would not have issued. */
export function readToken(text: string): Token | undefined {
  const [, first, second, signature] = JWT.exec(text) ?? [];
  if (!first || !second || !signature) return undefined;
  const header = decode(first, headerFields);
  const claims = decode(second, claimFields);
  if (!header || !claims) return undefined;
  const { iss, sub, aud, nbf, exp, 'kubernetes.io': bound } = claims;
  const [, namespace, account] = SUBJECT.exec(sub) ?? [];
  if (!namespace || !account || !(bound || iss === LEGACY_ISSUER)) return undefined;
  return {
    text,
    signed: text.slice(0, -signature.length - 1),
    signature,
    keyId: header.kid,
    issuer: iss,
    subject: sub,
    audiences: typeof aud === 'string' ? [aud] : aud,
    notBefore: nbf * SECOND,
    expiry: exp === undefined ? undefined : exp * SECOND,
    namespace,
    account,
    accountUid: bound?.serviceaccount?.uid,
    pod: bound?.pod,
    // A pod's token names its node too, but only for information.
    otherwiseBound: Boolean(bound?.secret ?? (!bound?.pod && bound?.node)),
  };
}

function decode<T>(part: string, fields: z.ZodType<T>): T | undefined {
  try {
    return fields.safeParse(JSON.parse(Buffer.from(part, 'base64url').toString())).data;
  } catch {
    return undefined;
  }
}
