import { jwtKey, startIssuer } from './jwt-issuer.js';
import { startStandIn } from './stand-in.js';

export const GCP_ID = 'spiffe://cluster.local/gcp/shop-prod/4728113305918274651';

/** Stand-ins for Google's signing keys and for one instance's metadata server. The instance gets {@link GCP_ID}. */
export async function startGcp(clock: () => number = Date.now) {
  const google = await startIssuer({ clock, key: jwtKey('RS256') });
  const claims = (more: object = {}, instance: object = {}) =>
    google.claims({
      iss: 'https://accounts.google.com',
      aud: 'cluster.local',
      sub: '107517467455664443765',
      azp: '107517467455664443765',
      email: 'web@shop-prod.iam.gserviceaccount.com',
      email_verified: true,
      google: {
        compute_engine: {
          project_id: 'shop-prod',
          project_number: 739419398126,
          zone: 'europe-west1-b',
          instance_id: '4728113305918274651',
          instance_name: 'web-1',
          instance_creation_timestamp: 1_700_000_000,
          ...instance,
        },
      },
      ...more,
    });
  const token = (more?: object, instance?: object) => google.key.sign(claims(more, instance));

  const metadata = await startStandIn(({ pathname, searchParams }, request) => {
    const headers = { 'metadata-flavor': 'Google' };
    if (pathname === '/') return { headers };
    if (request.headers['metadata-flavor'] !== 'Google') return { status: 403 };
    if (pathname !== '/computeMetadata/v1/instance/service-accounts/default/identity') return { status: 404 };
    const aud = searchParams.get('audience');
    if (!aud) return { status: 400 };
    return { headers, body: token({ aud, ...(searchParams.get('format') !== 'full' && { google: undefined }) }) };
  });
  return {
    google,
    metadata,
    claims,
    token,
    /** Settings for the machine, and for the CA. */
    credential: { type: 'gcp' as const, audience: 'cluster.local', endpoint: metadata.origin },
    verifier: { type: 'gcp' as const, projects: ['shop-prod'], jwksUri: google.discovery.jwks_uri },
  };
}
