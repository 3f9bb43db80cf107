import { CompileError } from '../../access/envoy/error.js';
import { type KeySource, usableKeySet } from '../../access/envoy/jwt.js';
import { downloadKeys } from '../../verifiers/oidc.js';

/** A RequestAuthentication's keys, fetched as the OIDC verifier fetches its own. */
export async function fetchKeys(source: KeySource): Promise<string> {
  const { issuer = '', jwksUri } = source;
  try {
    return usableKeySet(await downloadKeys({ issuer, jwksUri }));
  } catch (cause) {
    throw new CompileError(source, `needs the keys ${jwksUri ? 'at its jwksUri' : 'of its issuer'}`, { cause });
  }
}
