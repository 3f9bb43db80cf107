import { uniqueBy } from '../collections.js';
import type { Fields } from '../manifests/manifest.js';
import type { Conversion, Converted } from '../model/mesh.js';
import { DRY_RUN } from '../model/policies.js';
import type { Input } from '../model/resources.js';
import { convertAuthentication } from './authentication.js';
import type { Context, Topology } from './context.js';
import { convertMixer } from './mixer.js';
import { convertRbac } from './rbac.js';

/** Old policies named Services and current ones select pods, so converting needs the rest of the input. */
export function convertOldKinds(input: Input, topology: Topology): Conversion {
  const context: Context = { ...topology, input, notes: [] };
  const documents = [...convertAuthentication(context), ...convertRbac(context), ...convertMixer(context)];
  const notes = uniqueBy(context.notes, ({ resource, message, scope }) =>
    JSON.stringify([resource.id, message, scope]),
  );
  return { documents: withFreeNames(documents, input), notes };
}

/** Applying the result must replace nothing. */
function withFreeNames(documents: readonly Converted[], { resources }: Input): Converted[] {
  const taken = new Set(documents.length > 0 ? resources.map(({ id }) => id) : []);
  return documents.map((document) => {
    const idOf = (name: string): string => `${document.kind}/${document.namespace}/${name}`;
    let { name } = document;
    for (let count = 2; taken.has(idOf(name)); count++) name = `${document.name}-${count}`;
    taken.add(idOf(name));
    return { ...document, name };
  });
}

export function manifestOf({ kind, namespace, name, dryRun, spec }: Converted): Fields {
  const metadata = { name, namespace, ...(dryRun && { annotations: { [DRY_RUN]: 'true' } }) };
  // The round trip drops the fields that are undefined.
  return JSON.parse(JSON.stringify({ apiVersion: 'security.istio.io/v1', kind, metadata, spec }));
}
