import { createHash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { Source } from '../access/manifests/manifest.js';
import { isManifestName } from '../admin/access/files.js';
import { inSlices } from '../runtime/slices.js';

export const CHECKSUMS = 'SHA256SUMS';

/** Throws unless `sources` are exactly the manifests that `checksums` lists, in the form that sha256sum writes. */
export async function verifyChecksums(directory: string, checksums: string, sources: readonly Source[]): Promise<void> {
  const actual = new Map<string, string>();
  for await (const source of inSlices(sources)) actual.set(source.name, await digestOf(source));
  const unlisted = new Set(actual.keys());
  const remedy = `if the change is complete, write ${CHECKSUMS} again`;
  for await (const [index, line] of inSlices(checksums.split('\n').entries())) {
    if (line.trim() === '') continue;
    const place = `${join(directory, CHECKSUMS)}:${index + 1}`;
    const [, digest, name] = /^([0-9a-f]{64})\s+\*?(.+)$/i.exec(line.trim()) ?? [];
    if (!digest || !name) throw new Error(`${place}: this is not a line as sha256sum writes it; ${remedy}`);
    if (!isManifestName(name) || /(^|\/)\.[^/]/.test(name)) continue;
    const file = join(directory, name);
    if (!actual.has(file)) throw new Error(`${place}: ${name} is missing; ${remedy}`);
    if (actual.get(file) !== digest.toLowerCase()) throw new Error(`${place}: ${name} does not match; ${remedy}`);
    unlisted.delete(file);
  }
  const [extra] = unlisted;
  if (extra) throw new Error(`${extra}:1: it is not in ${CHECKSUMS}; ${remedy}`);
}

/** Bytes that are not UTF-8, as in a Latin-1 comment, were replaced in the text. */
async function digestOf({ name, text }: Source): Promise<string> {
  const content = text.includes('\uFFFD') ? await readFile(name) : text;
  return createHash('sha256').update(content).digest('hex');
}
