import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import type { CaFiles } from '../ca/sources/ca-files.js';
import { readCaDirectory } from '../ca/sources/directory.js';
import type { Cluster } from '../kubernetes/cluster.js';
import { dataOf, type SecretObject, secretPath, secretsPath, textsOf } from '../kubernetes/secrets.js';
import type { Certificate } from '../pki/certificate.js';
import { UsageError } from '../runtime/errors.js';

/** Where istiod keeps a root of its own making. It reads only the key and the certificate from it. */
export const SELF_SIGNED_SECRET = 'istio-ca-secret';
/** Where an operator plugs a CA in. It wins over the other, unless it bears the marker. */
export const PLUGGED_SECRET = 'cacerts';
export const CRL_FILE = 'ca-crl.pem';
const MARKER = 'istio-generated';

export interface FoundCa {
  /** Names the files in messages. */
  readonly origin: string;
  readonly files: CaFiles;
}

export async function readCaIn(directory: string): Promise<FoundCa> {
  const crl = join(directory, CRL_FILE);
  const files = {
    ...(await readCaDirectory(directory)),
    [CRL_FILE]: existsSync(crl) ? await readFile(crl, 'utf8') : undefined,
  };
  return { origin: directory, files };
}

export async function readCaSecret(cluster: Cluster, namespace: string, name: string): Promise<FoundCa | undefined> {
  const secret = await cluster.get<SecretObject>(secretPath(namespace, name));
  if (!secret) return undefined;
  const files = textsOf(secret);
  const ignored = name === SELF_SIGNED_SECRET && { 'root-cert.pem': undefined, 'cert-chain.pem': undefined };
  return { origin: `Secret ${namespace}/${name}`, files: { ...files, ...ignored } };
}

/** Whether a person gave istiod this CA, and so may have given it to another istiod too. */
export function isPluggedIn({ origin, files }: FoundCa): boolean {
  return !origin.endsWith(`/${SELF_SIGNED_SECRET}`) && files[MARKER] === undefined;
}

/** istiod names a root of its own making after the trust domain, and nothing else. Undefined for any other name. */
export function istiodDomainOf({ name }: Certificate): string | undefined {
  return /^O=([a-z0-9_-]+(?:\.[a-z0-9_-]+)+)$/.exec(name)?.[1];
}

/** The Secret that istiod would sign with if it started now. */
export async function findCaSecret(cluster: Cluster, namespace: string): Promise<FoundCa | undefined> {
  const plugged = await readCaSecret(cluster, namespace, PLUGGED_SECRET);
  if (plugged && plugged.files[MARKER] === undefined) return plugged;
  return (await readCaSecret(cluster, namespace, SELF_SIGNED_SECRET)) ?? plugged;
}

/** Says whether it wrote anything. A Secret that holds something else is replaced only with `force`. */
export async function writeCaSecret(
  cluster: Cluster,
  { namespace, name, force }: { namespace: string; name: string; force: boolean },
  files: Readonly<Record<string, string>>,
): Promise<boolean> {
  const data = dataOf(files);
  const found = await cluster.get<SecretObject>(secretPath(namespace, name));
  if (!found) {
    const type = name === SELF_SIGNED_SECRET ? 'istio.io/ca-root' : 'Opaque';
    await cluster.request('POST', secretsPath(namespace), { body: { metadata: { name }, type, data } });
    return true;
  }
  // An operator's CRLs are no part of what we hold, and must not be lost.
  const { [CRL_FILE]: crl, ...others } = found.data ?? {};
  if (isDeepStrictEqual(others, data)) return false;
  if (!force) {
    throw new UsageError(`Secret ${namespace}/${name} holds other files; save a copy, then replace it with --force`);
  }
  await cluster.request('PUT', secretPath(namespace, name), { body: { ...found, data: { ...data, [CRL_FILE]: crl } } });
  return true;
}
