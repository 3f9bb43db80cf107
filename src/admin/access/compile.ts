import { mkdir, rename, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { staticBootstrap } from '../../access/envoy/bootstrap.js';
import { compileWorkload } from '../../access/envoy/compile.js';
import { keySourcesOf } from '../../access/envoy/jwt.js';
import { machineNamed } from '../../access/envoy/machines.js';
import type { Mesh } from '../../access/model/mesh.js';
import { UsageError } from '../../runtime/errors.js';
import { fetchKeys } from './keys.js';

export interface CompileOptions {
  /** A WorkloadEntry, as `NAMESPACE/NAME`. */
  readonly workload: string;
  /** The path of the agent's SDS socket on that machine. */
  readonly sdsSocket: string;
  /** A directory. It is made if need be. */
  readonly out: string;
}

export interface Compiled {
  readonly file: string;
  /** The SPIFFE ID that the machine's agent must hold. */
  readonly identity: string;
  readonly listeners: readonly string[];
}

/** Linux's limit, less the terminator. */
const MAX_SOCKET_PATH = 107;

/**
 * Writes `envoy.json` for one machine. After an error, one that is already there is as it was.
 *
 * @example await compileEnvoy(await readMesh(['policy/']), { workload: 'shop/db', sdsSocket: '/run/sds.sock', out: '.' });
 */
export async function compileEnvoy(mesh: Mesh, options: CompileOptions): Promise<Compiled> {
  const sdsSocket = resolve(options.sdsSocket);
  if (!options.sdsSocket || Buffer.byteLength(sdsSocket) > MAX_SOCKET_PATH)
    throw new UsageError(`the path of the SDS socket must have from 1 to ${MAX_SOCKET_PATH} bytes`);
  const workload = machineNamed(mesh, options.workload.trim());
  const keys = new Map<string, string>();
  for (const source of keySourcesOf(mesh, workload)) keys.set(source.id, await fetchKeys(source));
  const config = compileWorkload(mesh, workload, keys);
  const bootstrap = staticBootstrap(config, { node: workload.id, sdsSocket });

  const file = join(options.out, 'envoy.json');
  const draft = `${file}.${process.pid}`;
  try {
    await mkdir(options.out, { recursive: true });
    await writeFile(draft, `${JSON.stringify(bootstrap, null, 2)}\n`);
    await rename(draft, file);
  } catch (cause) {
    throw new UsageError(`cannot write ${file}`, { cause });
  }
  return { file, identity: workload.identity, listeners: config.listeners.map(({ name }) => String(name)) };
}
