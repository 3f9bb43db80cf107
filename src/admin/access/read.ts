import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import type { Manifest } from '../../access/manifests/manifest.js';
import { parseManifests } from '../../access/manifests/parse.js';
import { buildMesh, type MeshOptions } from '../../access/model/build.js';
import type { Mesh } from '../../access/model/mesh.js';
import { connect } from '../../kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../kubernetes/kubeconfig.js';
import { UsageError } from '../../runtime/errors.js';
import { MINUTE } from '../../runtime/time.js';
import { readCluster } from './cluster.js';
import { fullAllowance, readSources, STANDARD_INPUT } from './files.js';

export interface ReadOptions extends MeshOptions {
  /** For a `cluster:` input. By default the first file in `$KUBECONFIG`, or else `~/.kube/config`. */
  readonly kubeconfig?: string;
}

const CLUSTER = 'cluster:';

/**
 * Reads a mesh. An input is a file, a directory, `-` for standard input, or `cluster:` with an optional context after
 * it. An object replaces one of the same name in an earlier input.
 *
 * @example const mesh = await readMesh(['cluster:staging', 'strict.yaml']);
 */
export async function readMesh(inputs: readonly string[], options: ReadOptions = {}): Promise<Mesh> {
  return buildMesh(await readManifests(inputs, options), options);
}

/** The two meshes of a diff. With `onTop`, the second is the first with `change` applied to it. */
export async function readBeforeAndAfter(
  old: string,
  change: string,
  options: ReadOptions & { onTop?: boolean },
): Promise<[Mesh, Mesh]> {
  if (old === STANDARD_INPUT && change === STANDARD_INPUT) throw new UsageError('only one side can be standard input');
  const [before, after] = [await readManifests([old], options), await readManifests([change], options)];
  return [buildMesh(before, options), buildMesh(options.onTop ? [...before, ...after] : after, options)];
}

async function readManifests(inputs: readonly string[], { kubeconfig }: ReadOptions): Promise<Manifest[]> {
  if (inputs.length === 0)
    throw new UsageError('name an input: a file, a directory, - for standard input, or cluster:');
  const allowance = fullAllowance();
  const manifests: Manifest[][] = [];
  for (const input of inputs) {
    if (input.startsWith(CLUSTER)) manifests.push(await readContext(kubeconfig, input.slice(CLUSTER.length)));
    else manifests.push(parseManifests(await readSources(input, allowance)));
  }
  return manifests.flat();
}

async function readContext(kubeconfig: string | undefined, context: string): Promise<Manifest[]> {
  const file = kubeconfig ?? (process.env.KUBECONFIG?.split(delimiter)[0] || join(homedir(), '.kube', 'config'));
  const cluster = connect(await fromKubeconfigFile(file, context), { timeout: MINUTE, clock: Date.now });
  try {
    return await readCluster(cluster);
  } finally {
    cluster.close();
  }
}
