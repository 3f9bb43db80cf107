import { CompileError } from '../../access/envoy/error.js';
import { type KeySource, usableKeySet } from '../../access/envoy/jwt.js';
import { downloadKeys } from '../../verifiers/oidc.js';

/** A RequestAuthentication's keys, fetched as the OIDC verifier fetches its own. */
export async function fetchKeySet({ issuer = '', jwksUri }: Pick<KeySource, 'issuer' | 'jwksUri'>): Promise<string> {
  return usableKeySet(await downloadKeys({ issuer, jwksUri }));
}

/** The same, with an error that names the policy. */
export async function fetchKeys(source: KeySource): Promise<string> {
  try {
    return await fetchKeySet(source);
  } catch (cause) {
    throw new CompileError(source, `needs the keys ${source.jwksUri ? 'at its jwksUri' : 'of its issuer'}`, { cause });
  }
}
