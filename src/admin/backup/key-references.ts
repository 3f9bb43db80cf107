import type { KeyReference } from '../../ca/record.js';

// A record of any kind names a key as `{ store, reference }`, so keys are found by that shape.

function isKeyReference(value: unknown): value is KeyReference {
  return typeof value === 'object' && value !== null && Object.keys(value).sort().join() === 'reference,store';
}

/** Spares nearly every record of a large fleet the search, which is slow. */
const mayNameKey = (json: string): boolean => json.includes('"reference"');

export const sameKey = (a: KeyReference, b: KeyReference): boolean =>
  a.store === b.store && a.reference === b.reference;

/** The keys that a stored record names. Throws if it is not JSON. */
export function keysIn(json: string): KeyReference[] {
  const found: KeyReference[] = [];
  function collect(_name: string, value: unknown): unknown {
    if (isKeyReference(value)) found.push(value);
    return value;
  }
  JSON.parse(json, mayNameKey(json) ? collect : undefined);
  return found;
}

/** A stored record with each key that it names replaced by what `moved` gives. */
export function withKeys(json: string, moved: (key: KeyReference) => KeyReference): string {
  if (!mayNameKey(json)) return json;
  return JSON.stringify(JSON.parse(json, (_name, value) => (isKeyReference(value) ? moved(value) : value)));
}
