import { z } from 'zod';
import { type Certificate, distinct, parseCertificate } from '../pki/certificate.js';
import { type JwtKey, jwtKeysIn } from '../pki/jwt-key.js';
import { MAX_ROOTS } from '../pki/roots.js';
import { SECOND } from '../runtime/time.js';

/** What we use of another trust domain's SPIFFE bundle. No roots means that nothing from there is trusted. */
export interface ForeignBundle {
  readonly roots: readonly Certificate[];
  readonly jwtKeys: readonly JwtKey[];
  readonly sequence?: number;
  readonly refreshHint?: number;
}

const jwkSet = z.object({
  keys: z.array(z.looseObject({ use: z.unknown().optional(), x5c: z.unknown().optional() })).nullable(),
  spiffe_sequence: z.number().min(0).optional(),
  spiffe_refresh_hint: z.number().optional(),
});
const x5c = z.array(z.base64());

/** Reads a bundle (SPIFFE Trust Domain and Bundle, 4; X509-SVID, 6). One bad root spoils it all. */
export function readBundle(text: string): ForeignBundle {
  const { keys, spiffe_sequence: sequence, spiffe_refresh_hint: hint } = parse(text);
  const roots = distinct(
    (keys ?? [])
      .filter(({ use }) => use === 'x509-svid')
      // An entry with no certificate is ignored, as are all but the first of an entry.
      .flatMap((key) => (key.x5c === undefined ? [] : certificatesIn(key.x5c).slice(0, 1)))
      .map((base64) => parseCertificate(Buffer.from(base64, 'base64'))),
  );
  if (roots.length > MAX_ROOTS) throw new Error(`it has ${roots.length} roots; at most ${MAX_ROOTS} are allowed`);
  const leaf = roots.find(({ isCa }) => !isCa);
  if (leaf) throw new Error(`its root "${leaf.name}" is not a CA`);
  const jwtKeys = jwtKeysIn((keys ?? []).filter(({ use }) => use === 'jwt-svid'));
  return { roots, jwtKeys, sequence, refreshHint: hint !== undefined && hint > 0 ? hint * SECOND : undefined };
}

function parse(text: string): z.output<typeof jwkSet> {
  try {
    return jwkSet.parse(JSON.parse(text.trim()));
  } catch {
    throw new Error('it is not a SPIFFE bundle, which is a JSON object with a list of "keys"');
  }
}

function certificatesIn(value: unknown): string[] {
  const { data } = x5c.safeParse(value);
  if (!data) throw new Error('an x5c in it is not a list of base64 certificates');
  return data;
}
