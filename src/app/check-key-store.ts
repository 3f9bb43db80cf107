import { mintsJwts } from '../jwt/settings.js';
import type { Core } from './core.js';

/** Tries the key store for what this configuration will ask of it, and gives its type. */
export async function checkKeyStore({ config, keys, source, next }: Core, caExists: boolean): Promise<string> {
  const { authority, rotation } = config;
  const keyOf = (settings?: object): string[] =>
    settings && 'key' in settings && typeof settings.key === 'string' ? [settings.key] : [];
  const [own, successor] = [keyOf(authority), keyOf(authority.next)];
  const makesCaKeys = next ? !next.snapshot && successor.length === 0 : !source.snapshot && own.length === 0;
  const create = makesCaKeys || mintsJwts(config.jwt);
  // Once there is a CA, the trial leaf tries its key, which by now may not be the one that `authority.key` names.
  await keys.check({ create, destroy: rotation.destroyKeys }, caExists ? successor : [...own, ...successor]);
  return (await keys.preferred()).type;
}
