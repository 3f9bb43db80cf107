import type { CloudApi } from '../../keystores/cloud-api.js';
import { parseSecureUrl } from '../runtime/http-text.js';
import type { Clock } from '../runtime/time.js';
import { accessTokens, formPost, readSubjectToken, type TokenRequest } from './access-token.js';
import { cloudApi } from './api.js';
import type { AzureAuth, AzureKeyVaultSettings } from './settings.js';

const REMEDIES: Record<AzureAuth['type'], string> = {
  'workload-identity':
    "check the pod's label azure.workload.identity/use, its account's client-id annotation and the federated credential",
  'managed-identity': 'check that the machine has a managed identity, and with several set keystore.auth.clientId',
};

export function connectKeyVault({ vault, auth, timeout }: AzureKeyVaultSettings, clock: Clock): CloudApi {
  const tokens = accessTokens(() => tokenRequest(auth, resourceOf(vault)), REMEDIES[auth.type], clock);
  return cloudApi({ name: 'Key Vault', origin: vault, timeout, tokens });
}

/** A token is for the vault's parent domain, which differs between Azure's clouds. An address has none. */
export function resourceOf(vault: string): string {
  const [, parent = 'vault.azure.net'] = /^[^.]+\.(.*[a-z])$/.exec(new URL(vault).hostname) ?? [];
  return `https://${parent}`;
}

/** The workload identity webhook puts these variables in the pod. */
function fromWebhook(variable: string): string {
  const value = process.env[variable];
  if (value) return value;
  throw new Error(`environment variable ${variable} is not set`);
}

async function tokenRequest(auth: AzureAuth, resource: string): Promise<TokenRequest> {
  if (auth.type === 'managed-identity') {
    const url = new URL('/metadata/identity/oauth2/token', auth.endpoint);
    const identity = auth.clientId && { client_id: auth.clientId };
    url.search = new URLSearchParams({ 'api-version': '2018-02-01', resource, ...identity }).toString();
    return { url, headers: { metadata: 'true' } };
  }
  const {
    clientId = fromWebhook('AZURE_CLIENT_ID'),
    tenantId = fromWebhook('AZURE_TENANT_ID'),
    tokenFile = fromWebhook('AZURE_FEDERATED_TOKEN_FILE'),
    endpoint = process.env.AZURE_AUTHORITY_HOST || 'https://login.microsoftonline.com',
  } = auth;
  // RFC 7523, section 2.2.
  return formPost(new URL(`/${encodeURIComponent(tenantId)}/oauth2/v2.0/token`, authorityAt(endpoint)), {
    grant_type: 'client_credentials',
    client_id: clientId,
    scope: `${resource}/.default`,
    client_assertion_type: 'urn:ietf:params:oauth:client-assertion-type:jwt-bearer',
    client_assertion: await readSubjectToken(tokenFile),
  });
}

function authorityAt(endpoint: string): URL {
  try {
    return parseSecureUrl(endpoint);
  } catch (cause) {
    throw new Error('AZURE_AUTHORITY_HOST cannot be used', { cause });
  }
}
