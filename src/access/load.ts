import type { Source } from './manifests/manifest.js';
import { parseManifests } from './manifests/parse.js';
import { buildMesh, type MeshOptions } from './model/build.js';
import type { Mesh } from './model/mesh.js';

/**
 * The mesh that some YAML or JSON describes. It throws only for input past a limit.
 *
 * @example const mesh = parseMesh([{ name: 'mesh.yaml', text }]);
 */
export function parseMesh(sources: readonly Source[], options?: MeshOptions): Mesh {
  return buildMesh(parseManifests(sources), options);
}
