import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { refusal } from '../protocol/reasons.js';
import { fetchText, parseSecureUrl, secureUrl } from '../runtime/http-text.js';
import { path } from '../runtime/settings.js';
import { identityFrom, idTemplate, notAllowed, SERVICE_ACCOUNT } from './identity.js';
import { enrolling, withLineage } from './machine.js';
import type { Verifier, VerifierContext } from './verifier.js';

const someOf = <T extends z.ZodType>(value: T) => z.array(value).min(1);

export const oidcSettings = z
  .strictObject({
    type: z.literal('oidc'),
    issuer: z.string().min(1),
    jwksUri: secureUrl.optional(),
    caFile: path.optional(),
    audiences: someOf(z.string().min(1)),
    subjects: someOf(z.string().regex(/^(?!$)[^*]*\*?$/, 'must be a subject, or the start of one followed by *')),
    claims: z.record(z.string(), someOf(z.union([z.string(), z.number(), z.boolean()]))).default({}),
    id: idTemplate().optional(),
    /** Off by default: these are often pods' tokens, and a pod's certificate must not renew itself. */
    enroll: z.boolean().default(false),
  })
  .refine(({ issuer, jwksUri }) => jwksUri !== undefined || secureUrl.safeParse(issuer).success, {
    path: ['issuer'],
    error: 'must be an https:// URL for its keys to be discovered; or else set jwksUri',
  });

type Settings = z.output<typeof oidcSettings>;

const discovery = z.object({ issuer: z.string(), jwks_uri: z.string() });
const podClaims = z.object({ 'kubernetes.io': z.object({ pod: z.object({ uid: z.string() }) }) });

/** JWTs of one OpenID Connect issuer. By default they are Kubernetes service accounts', as with istiod's `JWT_RULE`. */
export async function oidcVerifier(settings: Settings, context: VerifierContext): Promise<Verifier> {
  const { issuer, audiences, subjects, claims, enroll } = settings;
  const idOf = identityFrom(settings.id, context.trustDomain, 'ns/{namespace}/sa/{serviceAccount}');
  const { jwtReader } = await import('./jwt.js');
  const tokens = jwtReader({ issuer, audiences, download: () => downloadKeys(settings) }, context);
  const listed = (sub: string): boolean =>
    subjects.some((allowed) => (allowed.endsWith('*') ? sub.startsWith(allowed.slice(0, -1)) : sub === allowed));

  return {
    type: 'oidc',
    check: tokens.check,
    async verify({ token }) {
      const payload = await tokens.read(token);
      if (!payload) return undefined;
      const { sub } = payload;
      if (typeof sub !== 'string') throw refusal('token_invalid', 'the subject is not text');
      if (!listed(sub)) throw notAllowed(`subject ${sub}`);
      // Or the default ID would be made of two claims that the issuer never meant for this.
      if (!settings.id && !SERVICE_ACCOUNT.test(sub)) {
        throw refusal('identity_invalid', "the subject is not a service account's, and no id is set");
      }

      const texts = Object.entries(payload).filter((claim): claim is [string, string] => typeof claim[1] === 'string');
      const attributes = { ...Object.fromEntries(texts), ...SERVICE_ACCOUNT.exec(sub)?.groups };
      const values: Record<string, unknown> = { ...payload, ...attributes };
      for (const [name, allowed] of Object.entries(claims)) {
        if (!textsOf(allowed).some((text) => textsOf(values[name]).includes(text)))
          throw notAllowed(`the token's ${name} claim`);
      }
      // The pods of one account share a subject, and revoking one's certificate should spare the rest.
      const pod = podClaims.safeParse(payload).data?.['kubernetes.io'].pod.uid;
      const machine = { id: idOf(attributes), principal: `oidc:${issuer}#${sub}${pod ? `#${pod}` : ''}`, attributes };
      return enroll ? enrolling(machine, context) : withLineage(machine);
    },
  };
}

/** A scalar, or the scalars in a list, as text. A number that parsing may have rounded equals nothing. */
function textsOf(claim: unknown): string[] {
  const isExact = (value: unknown): boolean =>
    typeof value === 'number'
      ? Math.abs(value) <= Number.MAX_SAFE_INTEGER
      : ['string', 'boolean'].includes(typeof value);
  return [claim].flat().filter(isExact).map(String);
}

export async function downloadKeys({
  issuer,
  jwksUri,
  caFile,
}: Pick<Settings, 'issuer' | 'jwksUri' | 'caFile'>): Promise<string> {
  const options = caFile === undefined ? {} : { ca: await readRoots(caFile) };
  if (jwksUri !== undefined) return fetchText(parseSecureUrl(jwksUri), options);

  const page = parseSecureUrl(`${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`);
  const text = await fetchText(page, options);
  let keys: URL;
  try {
    const found = discovery.parse(JSON.parse(text));
    // OpenID Connect Discovery 1.0, 4.3.
    if (found.issuer !== issuer) throw new Error(`it is for the issuer ${JSON.stringify(found.issuer)}`);
    keys = parseSecureUrl(found.jwks_uri);
    if (page.protocol === 'https:' && keys.protocol !== 'https:') throw new Error('its jwks_uri must use https://');
  } catch (cause) {
    throw new Error(`cannot use ${page.href}`, { cause });
  }
  return fetchText(keys, options);
}

async function readRoots(file: string): Promise<string> {
  try {
    return writeCertificates(readCertificates(await readFile(file, 'utf8')));
  } catch (cause) {
    throw new Error(`cannot use ${file}`, { cause });
  }
}
