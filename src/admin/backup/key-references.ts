import type { KeyReference } from '../../ca/record.js';

// A record of any kind names a key as `{ store, reference }`, so keys are found by that shape.

function isKeyReference(value: unknown): value is KeyReference {
  return typeof value === 'object' && value !== null && Object.keys(value).sort().join() === 'reference,store';
}

export const sameKey = (a: KeyReference, b: KeyReference): boolean =>
  a.store === b.store && a.reference === b.reference;

/** The keys that a stored record names. */
export function keysIn(json: string): KeyReference[] {
  const found: KeyReference[] = [];
  JSON.parse(json, (_name, value) => {
    if (isKeyReference(value)) found.push(value);
    return value;
  });
  return found;
}

/** A stored record with each key that it names replaced by what `moved` gives. */
export function withKeys(json: string, moved: (key: KeyReference) => KeyReference): string {
  return JSON.stringify(JSON.parse(json, (_name, value) => (isKeyReference(value) ? moved(value) : value)));
}
