import { readRecord } from '../ca/context.js';
import {
  type FoundCa,
  findCaSecret,
  PLUGGED_SECRET,
  readCaIn,
  readCaSecret,
  SELF_SIGNED_SECRET,
  writeCaSecret,
} from '../istio/ca-secret.js';
import { type Exported, exportCa, writeCaDirectory } from '../istio/export.js';
import { type Imported, importCa, readIstioCa, takeoverWarnings } from '../istio/import.js';
import { meshRoots } from '../istio/root-config-map.js';
import { isSelfSigned } from '../pki/certificate.js';
import { rootOf } from '../pki/path.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';
import type { AdminContext } from './context.js';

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

export interface ImportResult extends Imported {
  readonly origin: string;
  readonly warnings: readonly string[];
}

/** Takes over istiod's CA. Gives undefined if `ifNeeded` finds nothing to do. */
export async function importIstio(core: AdminContext, options: ImportOptions): Promise<ImportResult | undefined> {
  if (options.ifNeeded && (core.source.snapshot || (await readRecord(core)))) return undefined;
  const found = await locate(core, options);
  if (!found) return undefined;
  const bundle = readIstioCa(found, core);
  const outcome = await importCa(core, bundle, options.leafTtl);
  return { ...outcome, origin: found.origin, warnings: takeoverWarnings(found, bundle, core) };
}

async function locate(core: AdminContext, options: ImportOptions): Promise<FoundCa | undefined> {
  const { istioNamespace, rootConfigMap } = core.config.controllers;
  const { directory, namespace = istioNamespace, secret, ifNeeded } = options;
  if (directory !== undefined) return readCaIn(directory);
  const cluster = await core.kubernetes();
  if (secret !== undefined) {
    const named = await readCaSecret(cluster, namespace, secret);
    if (named) return named;
    throw new UsageError(`there is no Secret ${namespace}/${secret}; check --namespace and --secret`);
  }

  const found = await findCaSecret(cluster, namespace);
  const trusted = await meshRoots(cluster, namespace, rootConfigMap.name);
  if (!found) {
    if (ifNeeded && trusted.length === 0) return undefined;
    const mesh = trusted.length > 0 ? `, though ${rootConfigMap.name} shows a mesh there` : '';
    throw new UsageError(
      `namespace ${namespace} has neither ${PLUGGED_SECRET} nor ${SELF_SIGNED_SECRET}${mesh}; say where its CA is with --namespace, --secret or --directory`,
    );
  }
  const root = rootOf(readIstioCa(found, core).path);
  // istiod goes on with its own root if cacerts was made after it started.
  if (trusted.length > 0 && !trusted.some(({ caId }) => caId === root.caId)) {
    throw new NeedsOperator(
      `${found.origin} is under root "${root.name}", which ConfigMap ${namespace}/${rootConfigMap.name} does not list, so istiod is not signing with it; name the Secret in use with --secret`,
    );
  }
  return found;
}

export interface ExportResult extends Omit<Exported, 'files'> {
  readonly destination: string;
  /** False if it held exactly this already. */
  readonly written: boolean;
}

/** Gives the CA back to istiod. Our own copy stays as it is. */
export async function exportIstio(
  core: AdminContext,
  options: Place & { readonly force?: boolean },
): Promise<ExportResult> {
  const { directory, namespace = core.config.controllers.istioNamespace, force = false } = options;
  const { secret: name = PLUGGED_SECRET } = options;
  const { files, signer, roots } = await exportCa(core);
  if (directory !== undefined) {
    return { signer, roots, destination: directory, written: await writeCaDirectory(directory, files, force) };
  }
  if (name === SELF_SIGNED_SECRET && (roots.length > 1 || !isSelfSigned(signer))) {
    throw new UsageError(
      `istiod reads one self-signed root from ${name}, and this CA has an intermediate or several roots; export to ${PLUGGED_SECRET}`,
    );
  }
  const written = await writeCaSecret(await core.kubernetes(), { namespace, name, force }, files);
  return { signer, roots, destination: `Secret ${namespace}/${name}`, written };
}
