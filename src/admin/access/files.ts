import { createReadStream, readFile } from 'node:fs';
import { readdir, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { LIMITS, pastLimit } from '../../access/manifests/limits.js';
import type { Source } from '../../access/manifests/manifest.js';
import { UsageError } from '../../runtime/errors.js';

export const STANDARD_INPUT = '-';

export const isManifestName = (name: string): boolean => /\.(ya?ml|json)$/i.test(name);

/** What is left of the input limit, which all the inputs of one mesh share. */
export interface Allowance {
  bytes: number;
}

export const fullAllowance = (): Allowance => ({ bytes: LIMITS.inputBytes });

/** Reads a file, standard input, or the YAML and JSON files under a directory in the order of their names. */
export async function readSources(input: string, allowance: Allowance): Promise<Source[]> {
  try {
    if (input === STANDARD_INPUT) return [await readStream('standard input', process.stdin, allowance)];
    const files = (await stat(input)).isDirectory() ? await manifestsUnder(input) : [input];
    if (files.length === 0) throw new UsageError(`${input} has no .yaml, .yml or .json file`);
    const sources: Source[] = [];
    for (const file of files) {
      const entry = await stat(file);
      if (entry.size > allowance.bytes) throw pastLimit('inputBytes', file);
      // A stream costs more for each file, but a pipe has no size to check beforehand.
      const content = entry.isFile() && entry.size > 0 ? [await promisify(readFile)(file)] : createReadStream(file);
      sources.push(await readStream(file, content, allowance));
    }
    return sources;
  } catch (cause) {
    throw cause instanceof UsageError ? cause : new UsageError(`cannot read ${input}`, { cause });
  }
}

async function readStream(
  name: string,
  stream: AsyncIterable<Buffer> | Buffer[],
  allowance: Allowance,
): Promise<Source> {
  const chunks: Buffer[] = [];
  for await (const chunk of stream) {
    allowance.bytes -= chunk.length;
    if (allowance.bytes < 0) throw pastLimit('inputBytes', name);
    chunks.push(chunk);
  }
  const bytes = Buffer.concat(chunks);
  // Windows PowerShell's `>` writes UTF-16 with a byte order mark, and kubectl reads that.
  return { name, text: bytes.toString(bytes[0] === 0xff && bytes[1] === 0xfe ? 'utf16le' : 'utf8') };
}

/** Follows links, as a mounted ConfigMap needs, but enters no directory twice and none that is hidden. */
export async function manifestsUnder(directory: string, entered = new Set<string>()): Promise<string[]> {
  const real = await realpath(directory);
  if (entered.has(real)) return [];
  entered.add(real);
  const files: string[][] = [];
  const listing = await readdir(directory, { withFileTypes: true });
  for (const listed of listing.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    const { name } = listed;
    if (name.startsWith('.') || name === 'node_modules') continue;
    const path = join(directory, name);
    const isManifest = isManifestName(name);
    // A dead link matters only if it was to a manifest.
    const target = () => (isManifest ? stat(path) : stat(path).catch(() => undefined));
    const entry = listed.isSymbolicLink() ? await target() : listed;
    if (entry?.isDirectory()) files.push(await manifestsUnder(path, entered));
    else if (isManifest && entry?.isFile()) files.push([path]);
  }
  return files.flat();
}
