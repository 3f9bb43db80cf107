import { createHash } from 'node:crypto';
import { uniqueBy } from '../access/collections.js';
import { compileWorkload } from '../access/envoy/compile.js';
import { type KeySource, keySourcesOf } from '../access/envoy/jwt.js';
import { machinesOf } from '../access/envoy/machines.js';
import { formatLocation, locate } from '../access/location.js';
import type { Manifest, Source } from '../access/manifests/manifest.js';
import { parseManifests } from '../access/manifests/parse.js';
import { buildMesh } from '../access/model/build.js';
import type { Mesh, Workload } from '../access/model/mesh.js';
import { explain } from '../runtime/errors.js';
import { refuseDamage } from './damage.js';

/** A WorkloadEntry, with its config or the reason why it has none. */
export interface CompiledMachine {
  readonly workload: string;
  readonly id: string;
  readonly config?: { readonly version: string; readonly json: string };
  readonly problem?: string;
}

export interface Issuer extends Pick<KeySource, 'id' | 'issuer' | 'jwksUri'> {
  /** The file and line of a policy that names it. */
  readonly place: string;
}

/** The work that takes long, which therefore has a thread of its own. */
export interface Compilation {
  refuseDamage(files: { sources: readonly Source[]; before: readonly Source[] }): void;
  /** Builds the mesh. Gives the issuers whose keys its machines need, and what is invalid in it. */
  load(input: { sources: readonly Source[]; trustDomain: string }): { issuers: Issuer[]; faults: string[] };
  /** Compiles a batch of the machines of the mesh that was loaded last. Past the last machine it is empty. */
  compileFrom(start: number, keys: ReadonlyMap<string, string>): CompiledMachine[];
}

/** The request thread reads each batch in one turn of its event loop. */
export const COMPILE_BATCH = 250;

export function compilation(): Compilation {
  /** Each file's last two texts: the one in force, and one that may replace it. */
  const parsed = new Map<string, { text: string; manifests: Manifest[] }[]>();
  let loaded: { mesh: Mesh; entries: Workload[] } | undefined;

  const parse = (sources: readonly Source[]): Manifest[] =>
    sources.flatMap((source) => {
      const { name, text } = source;
      const known = parsed.get(name) ?? [];
      const entry = known.find((each) => each.text === text) ?? { text, manifests: parseManifests([source]) };
      parsed.set(name, [entry, ...known.filter((other) => other !== entry)].slice(0, 2));
      return entry.manifests;
    });

  return {
    refuseDamage: ({ sources, before }) => refuseDamage(sources, before, parse),
    load({ sources, trustDomain }) {
      const built = buildMesh(parse(sources));
      const names = new Set(sources.map(({ name }) => name));
      for (const name of parsed.keys()) if (!names.has(name)) parsed.delete(name);
      requireTrustDomain(built, trustDomain);
      loaded = { mesh: built, entries: entriesOf(built) };
      const needed = loaded.entries.flatMap((workload) => keySourcesOf(built, workload));
      return {
        issuers: uniqueBy(needed, ({ id }) => id).map(issuerOf),
        faults: faultsOf(built),
      };
    },
    compileFrom(start, keys) {
      if (!loaded) throw new Error('the compiler was restarted after it had loaded the policy');
      const { mesh, entries } = loaded;
      return entries.slice(start, start + COMPILE_BATCH).map((workload) => compileMachine(mesh, workload, keys));
    },
  };
}

const entriesOf = (mesh: Mesh): Workload[] =>
  mesh.workloads.filter((workload) => machinesOf(mesh, workload.identity).includes(workload));

function issuerOf(source: KeySource): Issuer {
  const { id, issuer, jwksUri } = source;
  return { id, issuer, jwksUri, place: formatLocation(locate(source)) };
}

function compileMachine(mesh: Mesh, workload: Workload, keys: ReadonlyMap<string, string>): CompiledMachine {
  const names = { workload: workload.id, id: workload.identity };
  try {
    const json = JSON.stringify(compileWorkload(mesh, workload, keys));
    return { ...names, config: { version: createHash('sha256').update(json).digest('hex').slice(0, 16), json } };
  } catch (error) {
    return { ...names, problem: explain(error) };
  }
}

/** A cluster has much that concerns no machine, so its faults show only where they keep one from compiling. */
function faultsOf({ problems }: Mesh): string[] {
  return problems
    .filter(({ type, resource }) => type !== 'duplicate' && !resource.origin.file.startsWith('cluster:'))
    .map((problem) => `${formatLocation(locate(problem))}: ${problem.resource.id}: ${problem.message}`);
}

function requireTrustDomain(mesh: Mesh, trustDomain: string): void {
  const { config, configSource } = mesh;
  if (config.trustDomain === trustDomain) return;
  const [fault] = faultsOf(mesh);
  const remedy = configSource
    ? `correct ${formatLocation(locate({ resource: configSource }))}`
    : (fault ?? `add a mesh.yaml that says "trustDomain: ${trustDomain}"`);
  throw new Error(`the policy is for trust domain ${config.trustDomain}, and this CA for ${trustDomain}; ${remedy}`);
}
