import { resolve } from 'node:path';
import { auditedCertificate } from '../audit/certificate.js';
import { type CaContext, readRecord } from '../ca/context.js';
import { rootsOf } from '../ca/record.js';
import { doubtOfSharing } from '../ca/rotation/shared-root.js';
import {
  type FoundCa,
  findCaSecret,
  isPluggedIn,
  PLUGGED_SECRET,
  readCaIn,
  readCaSecret,
  SELF_SIGNED_SECRET,
  writeCaSecret,
} from '../istio/ca-secret.js';
import { trustBundleCopies } from '../istio/controllers/roots.js';
import { exportCa, writeCaDirectory } from '../istio/export.js';
import { importCa, readIstioCa, takeoverWarnings } from '../istio/import.js';
import { type MeshIdentity, readMeshIdentity } from '../istio/mesh-identity.js';
import { signsOfOtherCas } from '../istio/other-cas.js';
import { meshRoots } from '../istio/root-config-map.js';
import type { KeyCertBundle } from '../pki/bundle.js';
import { isSelfSigned } from '../pki/certificate.js';
import { rootOf } from '../pki/path.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { audited } from './audited.js';
import { summarise } from './certificate-summary.js';
import type { Using } from './context.js';
import { requireMeshMatch } from './mesh-match.js';

type IstioContext = CaContext & Using<'config' | 'kubernetes' | 'clusterOptions' | 'kubernetesCalls'>;

/** Where istiod's CA is, or is to go: a directory, or else a Secret. */
export interface Place {
  readonly directory?: string;
  readonly namespace?: string;
  readonly secret?: string;
}

export interface ImportOptions extends Place {
  readonly leafTtl: number;
  /** Do nothing if we have a CA, or if there is no mesh. */
  readonly ifNeeded?: boolean;
}

/** Takes over istiod's CA. Gives undefined if `ifNeeded` finds nothing to do. */
export async function importIstio(context: IstioContext & Using<'rotation'>, options: ImportOptions) {
  if (options.ifNeeded && (context.source.snapshot || (await readRecord(context)))) return undefined;
  const found = await locate(context, options);
  if (!found) return undefined;
  const mesh = await readMesh(context, options);
  const doubts = mesh ? requireMeshMatch(context, mesh) : [];
  const bundle = readIstioCa(found, context);
  const signs = await signsAtImport(context, { ...options, found, bundle, mesh });
  const { imported, record } = await audited(
    context,
    { command: 'import istio', origin: found.origin, certificate: auditedCertificate(bundle.certificate) },
    () => importCa(context, bundle, options.leafTtl, signs),
    (outcome) => ({ imported: outcome.imported, horizon: formatTime(outcome.record.horizon) }),
  );
  const warnings = [...takeoverWarnings(found, bundle, context), ...doubts];
  const sharing = await doubtOfSharing(context, record);
  if (sharing) warnings.push(sharing);
  const { step, dueAt } = await context.rotation.plan(record);
  if (dueAt <= record.horizon) {
    warnings.push(
      `a rotation is due to ${step} before istiod's certificates have expired; hold it until istiod's CA is off`,
    );
  }
  const roots = rootsOf(record.current).map(summarise);
  return { imported, origin: found.origin, roots, horizon: formatTime(record.horizon), warnings };
}

/** Files come with no cluster to ask. */
async function readMesh(context: IstioContext, place: Place): Promise<MeshIdentity | undefined> {
  const { directory, namespace = context.config.controllers.istioNamespace } = place;
  if (directory !== undefined) return undefined;
  return readMeshIdentity(await context.kubernetes(), namespace);
}

/** The signs that the CAs of other clusters sign under the root that is being imported. */
async function signsAtImport(
  context: IstioContext,
  { found, bundle, mesh, namespace }: Place & { found: FoundCa; bundle: KeyCertBundle; mesh?: MeshIdentity },
): Promise<string[]> {
  const hints = isSelfSigned(bundle.certificate)
    ? []
    : [`${found.origin} held an intermediate, and its root may have signed others`];
  if (!mesh) return hints;
  if (hints.length === 0 && isPluggedIn(found)) hints.push(`${found.origin} held a root that was made elsewhere`);
  const networks = context.config.controllers.rootConfigMap.remoteClusters ? [] : mesh.networks;
  hints.push(...networks.map(({ value, origin }) => `${origin} names network ${value}`));
  return signsOfOtherCas(context.config, context, { roots: [rootOf(bundle.path)], madeHere: false, namespace, hints });
}

async function locate(context: IstioContext, options: ImportOptions): Promise<FoundCa | undefined> {
  const { istioNamespace, rootConfigMap } = context.config.controllers;
  const { directory, namespace = istioNamespace, secret, ifNeeded } = options;
  if (directory !== undefined) return readCaIn(directory);
  const cluster = await context.kubernetes();
  if (secret !== undefined) {
    const named = await readCaSecret(cluster, namespace, secret);
    if (named) return named;
    throw new UsageError(`there is no Secret ${namespace}/${secret}; check --namespace and --secret`);
  }

  const found = await findCaSecret(cluster, namespace);
  const [bundle] = await trustBundleCopies(cluster, context.config.controllers);
  const trusted = bundle?.roots ?? (await meshRoots(cluster, namespace, rootConfigMap.name));
  if (!found) {
    if (ifNeeded && trusted.length === 0) return undefined;
    const mesh = trusted.length > 0 ? `, though ${bundle?.origin ?? rootConfigMap.name} shows a mesh there` : '';
    throw new UsageError(
      `namespace ${namespace} has neither ${PLUGGED_SECRET} nor ${SELF_SIGNED_SECRET}${mesh}; say where its CA is with --namespace, --secret or --directory`,
    );
  }
  const root = rootOf(readIstioCa(found, context).path);
  // istiod goes on with its own root if cacerts was made after it started.
  if (trusted.length > 0 && !trusted.some(({ caId }) => caId === root.caId)) {
    throw new NeedsOperator(
      `${found.origin} is under root "${root.name}", which ${bundle?.origin ?? `ConfigMap ${namespace}/${rootConfigMap.name}`} does not list, so istiod is not signing with it; name the Secret in use with --secret`,
    );
  }
  return found;
}

/** Gives the CA back to istiod. Our own copy stays as it is. `written` is false if the place held this already. */
export async function exportIstio(context: IstioContext, options: Place & { readonly force?: boolean }) {
  const { directory, namespace = context.config.controllers.istioNamespace, force = false } = options;
  const { secret: name = PLUGGED_SECRET } = options;
  const { files, signer, roots } = await exportCa(context);
  if (directory === undefined && name === SELF_SIGNED_SECRET && (roots.length > 1 || !isSelfSigned(signer))) {
    throw new UsageError(
      `istiod reads one self-signed root from ${name}, and this CA has an intermediate or several roots; export to ${PLUGGED_SECRET}`,
    );
  }
  const destination = directory ?? `Secret ${namespace}/${name}`;
  const written = await audited(
    context,
    {
      command: 'export istio',
      destination: directory ? resolve(directory) : destination,
      certificate: auditedCertificate(signer),
    },
    async () =>
      directory === undefined
        ? writeCaSecret(await context.kubernetes(), { namespace, name, force }, files)
        : writeCaDirectory(directory, files, force),
    (wrote) => ({ written: wrote }),
  );
  return { written, destination, roots: roots.map(summarise) };
}
