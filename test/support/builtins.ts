import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import timers from 'node:timers/promises';
import { vi } from 'vitest';

// Test files share their modules, so `vi.mock` would come too late for one and stay on for the next.

/** Replaces a function of one of Node's modules for all who import it. Gives a way to undo that before the file ends. */
export function replaceBuiltin(module: object, name: string, replacement: (...args) => unknown) {
  const spy = vi.spyOn(module, name).mockImplementation(replacement);
  syncBuiltinESMExports();
  return () => {
    spy.mockRestore();
    syncBuiltinESMExports();
  };
}

/** Takes the time out of every `sleep`, such as the pauses between attempts. */
export const skipPauses = () => replaceBuiltin(timers, 'setTimeout', () => new Promise(setImmediate));

/** Diverts what is written straight to standard output (1) and standard error (2), as log and audit lines are. */
export function divertDescriptors(write: (descriptor: 1 | 2, text: string) => void) {
  const { writeSync } = fs;
  return replaceBuiltin(fs, 'writeSync', (descriptor, data, ...rest) => {
    if (descriptor !== 1 && descriptor !== 2) return writeSync(descriptor, data, ...rest);
    write(descriptor, String(data));
    return Buffer.byteLength(data);
  });
}
