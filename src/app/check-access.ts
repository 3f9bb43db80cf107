import type { Source } from '../access/manifests/manifest.js';
import { clusterSource } from '../distribution/cluster.js';
import type { CompiledMachine } from '../distribution/compile.js';
import { type Compiler, startCompiler } from '../distribution/compiler.js';
import { readUndamaged } from '../distribution/directory.js';
import { fetchKeysOf } from '../distribution/issuer-keys.js';
import { lastGoodOf } from '../distribution/last-good.js';
import { firstOf } from '../distribution/recompile.js';
import { explain } from '../runtime/errors.js';
import type { Finding } from '../runtime/health.js';
import type { Core } from './core.js';

/** Reads and compiles the policy as a server would, and stores nothing. */
export async function checkAccess(core: Core): Promise<Finding> {
  const compiler = startCompiler();
  try {
    const compiled = await compileOnce(core, compiler);
    if (!core.config.verifiers.some(({ type }) => type === 'client-certificate'))
      throw new Error('machines ask for their config with their SVID; add a client-certificate verifier');
    const problems = compiled.flatMap(({ workload, problem }) => (problem ? `${workload} does not: ${problem}` : []));
    const count = `${compiled.length - problems.length} of ${compiled.length} machines compile`;
    if (problems.length === 0) return { name: 'access', result: 'ok', detail: count };
    return { name: 'access', result: 'warning', detail: `${count}; ${firstOf(problems)}` };
  } catch (error) {
    return { name: 'access', result: 'failed', detail: explain(error) };
  } finally {
    await compiler.close();
  }
}

async function compileOnce(core: Core, compiler: Compiler): Promise<CompiledMachine[]> {
  const { config, store, trustDomain } = core;
  const sources: (readonly Source[])[] = [];
  if (config.access.cluster) {
    const cluster = clusterSource(core);
    await cluster.poll().finally(cluster.stop);
    sources.push(cluster.current() ?? []);
  }
  for (const directory of config.access.directories) {
    const lastGood = await lastGoodOf(store, directory).readIfChanged();
    sources.push(await readUndamaged(directory, lastGood ?? [], compiler));
  }
  const { issuers, faults } = await compiler.load({ sources: sources.flat(), trustDomain });
  if (faults.length > 0) throw new Error(firstOf(faults));
  const keys = await Promise.all(issuers.map(async (issuer) => [issuer.id, await fetchKeysOf(issuer)] as const));
  return compiler.compile(new Map(keys));
}
