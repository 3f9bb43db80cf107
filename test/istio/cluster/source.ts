import { existsSync } from 'node:fs';
import { resolve } from 'node:path';

/** A path in a checkout of Istio. Nothing of Istio's is kept in this repository. */
export function istioSource(path: string) {
  const directory = process.env.ISTIO_SOURCE;
  if (!directory) throw new Error('set ISTIO_SOURCE to a checkout of github.com/istio/istio');
  const found = resolve(directory, path);
  if (!existsSync(found)) throw new Error(`ISTIO_SOURCE is ${directory}, which does not hold ${path}`);
  return found;
}
