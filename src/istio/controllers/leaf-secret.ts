import { createPublicKey } from 'node:crypto';
import type { Authority } from '../../ca/authority.js';
import type { Trust } from '../../ca/trust.js';
import { newRequestId } from '../../issuance/decision.js';
import type { Pipeline } from '../../issuance/pipeline.js';
import { dataOf, MANAGED_BY, type SecretObject, secretPath, secretsPath, textsOf } from '../../kubernetes/secrets.js';
import { readCertificates } from '../../pki/certificate.js';
import { createCsr } from '../../pki/create-csr.js';
import { readCsr } from '../../pki/csr.js';
import { PkiError } from '../../pki/error.js';
import { buildPath } from '../../pki/path.js';
import { generateKey, type KeyType, localSigner, readPrivateKey, writePrivateKey } from '../../pki/signer.js';
import type { SpiffeId } from '../../pki/spiffe-id.js';
import type { ControllerContext } from './controller.js';

export interface IssuingContext extends ControllerContext {
  readonly authority: Pick<Authority, 'view'>;
  readonly pipeline: Pick<Pipeline, 'own'>;
}

/** The keys of a Secret under which each part goes. */
export interface Layout {
  readonly key: string;
  readonly chain: string;
  readonly roots: string;
}

/** What a watch keeps of a Secret: never its key. */
export interface Holding {
  /** Absent unless there is a certificate with its key. */
  readonly leaf?: { readonly names: string; readonly notBefore: number; readonly notAfter: number };
  readonly chain: string;
  readonly roots: string;
}

/** A Secret that should hold a certificate. */
export interface LeafSecret {
  readonly namespace: string;
  readonly name: string;
  readonly type: string;
  readonly layout: Layout;
  readonly id: SpiffeId;
  readonly hosts: readonly string[];
  readonly keyType: KeyType;
  /** Who the audit log says asked. */
  readonly principal: string;
  /** Whether the chain carries the cross-signed roots, for clients that know only an earlier root. */
  readonly crossSigned?: boolean;
  readonly annotations?: Readonly<Record<string, string>>;
  readonly ownerReferences?: readonly object[];
}

const namesOf = (...names: readonly string[]): string => [...names].sort().join();

export function holdingOf(secret: SecretObject, layout: Layout): Holding {
  const { [layout.key]: key = '', [layout.chain]: chain = '', [layout.roots]: roots = '' } = textsOf(secret);
  const leaf = unlessUnusable(() => {
    const [{ publicKey, uris, hosts, notBefore, notAfter }] = readCertificates(chain);
    const matches = publicKey.equals(createPublicKey(readPrivateKey(key)));
    return matches ? { names: namesOf(...uris, ...hosts), notBefore, notAfter } : undefined;
  });
  return { leaf, chain, roots };
}

/** Whether it has these names, came with today's roots, chains to the one that signs, and has half its life left. */
export function isCurrent(
  holding: Holding | undefined,
  names: readonly string[],
  { authority, clock }: IssuingContext,
): boolean {
  const { trust } = authority.view();
  if (!holding?.leaf || holding.roots !== trust.rootsPem || holding.leaf.names !== namesOf(...names)) return false;
  const halfLife = (holding.leaf.notBefore + holding.leaf.notAfter) / 2;
  return clock() < halfLife && chainsTo(holding, trust, halfLife);
}

/** Signatures are checked once for each version of a Secret and of the roots. */
const verdicts = new WeakMap<Holding, { trust: Trust; chains: boolean }>();

function chainsTo(holding: Holding, trust: Trust, at: number): boolean {
  const known = verdicts.get(holding);
  if (known?.trust === trust) return known.chains;
  const [leaf, ...intermediates] = readCertificates(holding.chain);
  const roots = trust.anchors.map(({ root }) => root);
  const chains = unlessUnusable(() => buildPath(leaf, { intermediates, roots, at })) !== undefined;
  verdicts.set(holding, { trust, chains });
  return chains;
}

/** Puts a new key and certificate in the Secret, which is `found` at present. Its other keys and labels are kept. */
export async function reissue(
  wanted: LeafSecret,
  found: SecretObject | undefined,
  { cluster, pipeline, clock, active }: IssuingContext,
): Promise<void> {
  const { namespace, name, layout, id, hosts, ownerReferences } = wanted;
  const key = await generateKey(wanted.keyType);
  const csr = readCsr(await createCsr(localSigner(key), { uris: [id], hosts }));
  const { chain, trust } = await pipeline.own(newRequestId(), wanted.principal, { id, hosts, csr, ttl: 0 });
  // Meanwhile the roots may have changed, or the Lease been lost.
  if (!active()) return;
  const crossCertificates = wanted.crossSigned
    ? trust.crossCertificates.filter(({ notAfter }) => notAfter > clock())
    : [];
  const data = dataOf({
    [layout.key]: writePrivateKey(key),
    [layout.chain]: [...chain, ...crossCertificates.map(({ pem }) => pem)].join(''),
    [layout.roots]: trust.rootsPem,
  });
  const metadata = {
    ...found?.metadata,
    name,
    labels: { ...found?.metadata.labels, ...MANAGED_BY },
    annotations: { ...found?.metadata.annotations, ...wanted.annotations },
    ...(ownerReferences && { ownerReferences }),
  };
  const body = { type: wanted.type, ...found, metadata, data: { ...found?.data, ...data } };
  if (found) await cluster.request('PUT', secretPath(namespace, name), { body });
  else await cluster.request('POST', secretsPath(namespace), { body });
}

function unlessUnusable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if (error instanceof PkiError) return undefined;
    throw error;
  }
}
