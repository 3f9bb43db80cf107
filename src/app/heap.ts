import { setFlagsFromString } from 'node:v8';

/**
 * For a process that runs only the CA. On a large machine V8 lets garbage grow to three times the live heap, and each
 * finished call in it holds native memory too.
 */
export function collectGarbageSooner(): void {
  setFlagsFromString('--heap-growing-percent=70');
}
