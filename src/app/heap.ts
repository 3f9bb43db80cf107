import { setFlagsFromString } from 'node:v8';

/**
 * For a process that runs only the CA. On a large machine V8 lets garbage grow to three times the live heap, and each
 * finished call in it holds native memory too.
 */
export function collectGarbageSooner(): void {
  setFlagsFromString('--heap-growing-percent=70');
}

/** For a command that streams a large CA. Node 24 would let the young heap alone grow to more than all the rest. */
export function keepHeapSmall(): void {
  collectGarbageSooner();
  setFlagsFromString('--semi-space-growth-factor=1');
}
