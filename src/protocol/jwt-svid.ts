/** Begins the `kid` of every JWT key that a Castellan makes. The header is signed, so no token can shed it. */
export const KEY_ID_PREFIX = 'castellan-';

export const MAX_AUDIENCES = 16;
