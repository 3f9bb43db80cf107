import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';

const made: string[] = [];

/** A new directory, which is removed after the test file. */
export function scratch(files: Record<string, string | Buffer> = {}) {
  const directory = mkdtempSync(join(tmpdir(), 'castellan-'));
  made.push(directory);
  writeFiles(directory, files);
  return directory;
}

export function writeFiles(directory: string, files: Record<string, string | Buffer>) {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(directory, name)), { recursive: true });
    writeFileSync(join(directory, name), content);
  }
}

export function removeScratch() {
  for (const directory of made.splice(0)) rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
}
