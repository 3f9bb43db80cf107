import type { CloudApi } from '../../keystores/cloud-api.js';
import type { Clock } from '../runtime/time.js';
import { accessTokens, formPost, readSubjectToken, type TokenRequest } from './access-token.js';
import { cloudApi } from './api.js';
import type { GcpAuth, GcpKmsSettings } from './settings.js';

const REMEDIES: Record<GcpAuth['type'], string> = {
  metadata: 'outside GKE and Compute Engine, set keystore.auth.type to federation',
  federation: "check keystore.auth, and that the pool's provider trusts this token's issuer and audience",
};

export function connectCloudKms({ endpoint, auth, timeout }: GcpKmsSettings, clock: Clock): CloudApi {
  const tokens = accessTokens(() => tokenRequest(auth), REMEDIES[auth.type], clock);
  return cloudApi({ name: 'Cloud KMS', origin: endpoint, timeout, tokens });
}

async function tokenRequest(auth: GcpAuth): Promise<TokenRequest> {
  if (auth.type === 'metadata') {
    const url = new URL('/computeMetadata/v1/instance/service-accounts/default/token', auth.endpoint);
    return { url, headers: { 'metadata-flavor': 'Google' } };
  }
  // RFC 8693.
  return formPost(new URL('/v1/token', auth.endpoint), {
    grant_type: 'urn:ietf:params:oauth:grant-type:token-exchange',
    audience: auth.audience,
    scope: 'https://www.googleapis.com/auth/cloud-platform',
    requested_token_type: 'urn:ietf:params:oauth:token-type:access_token',
    subject_token_type: 'urn:ietf:params:oauth:token-type:jwt',
    subject_token: await readSubjectToken(auth.tokenFile),
  });
}
