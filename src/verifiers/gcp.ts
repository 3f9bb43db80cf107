import { z } from 'zod';
import { refusal } from '../protocol/reasons.js';
import { fetchText, secureUrl } from '../runtime/http-text.js';
import { identityFrom, idTemplate, notAllowed } from './identity.js';
import { enrolling, enrollingOnce } from './machine.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const GCP_ATTRIBUTES = ['project', 'zone', 'instanceId', 'instanceName', 'serviceAccount', 'serviceAccountId'];

export const gcpSettings = z.strictObject({
  type: z.literal('gcp'),
  projects: z.array(z.string({ error: 'must be a project ID, not its number' }).min(1)).min(1),
  serviceAccounts: z.array(z.email().toLowerCase()).min(1).optional(),
  id: idTemplate(GCP_ATTRIBUTES).optional(),
  audiences: z.array(z.string().min(1)).min(1).optional(),
  /** Off by default, because Istio's agent brings a token and a new key to every renewal. */
  bindFirstKey: z.boolean().default(false),
  jwksUri: secureUrl.prefault('https://www.googleapis.com/oauth2/v3/certs'),
});

const ISSUER = 'https://accounts.google.com';

const instanceClaims = z.object({
  sub: z.string(),
  email: z.string().optional(),
  email_verified: z.boolean().optional(),
  google: z.object({
    compute_engine: z.object({
      project_id: z.string(),
      zone: z.string(),
      instance_id: z.string(),
      instance_name: z.string(),
    }),
  }),
});

/** Compute Engine's instance identity tokens. Google signs one for any customer and audience, hence the allowlist. */
export async function gcpVerifier(settings: z.output<typeof gcpSettings>, context: VerifierContext): Promise<Verifier> {
  const { projects, serviceAccounts, audiences = [context.trustDomain], bindFirstKey, jwksUri } = settings;
  const idOf = identityFrom(settings.id, context.trustDomain, 'gcp/{project}/{instanceId}');
  const { jwtReader } = await import('./jwt.js');
  const tokens = jwtReader({ issuer: ISSUER, audiences, download: () => fetchText(new URL(jwksUri)) }, context);

  return {
    type: 'gcp',
    check: tokens.check,
    async verify({ token }) {
      const payload = await tokens.read(token);
      if (!payload) return undefined;
      const claims = instanceClaims.safeParse(payload).data;
      if (!claims) {
        throw refusal('token_invalid', 'the token names no instance; ask for it with format=full');
      }
      const { project_id: project, zone, instance_id: instanceId, instance_name } = claims.google.compute_engine;
      const email = (claims.email_verified && claims.email) || '';
      if (!projects.includes(project)) throw notAllowed(`project ${project}`);
      if (serviceAccounts && !serviceAccounts.includes(email))
        throw notAllowed(`service account ${email || claims.sub}`);

      // An instance can run as an account of another project, whose short name must not pass for one of its own.
      const [serviceAccount = '', domain] = email.split('@');
      const attributes = {
        project,
        zone,
        instanceId,
        instanceName: instance_name,
        serviceAccountId: claims.sub,
        ...(domain === `${project}.iam.gserviceaccount.com` && { serviceAccount }),
      };
      const machine = { id: idOf(attributes), principal: `gcp:${project}/${zone}/${instanceId}`, attributes };
      return (bindFirstKey ? enrollingOnce : enrolling)(machine, context);
    },
  };
}
