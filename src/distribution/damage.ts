import { formatLocation, locate } from '../access/location.js';
import type { Manifest, Source } from '../access/manifests/manifest.js';
import { readResources } from '../access/model/resources.js';
import { CHECKSUMS } from './checksums.js';

export type Parse = (sources: readonly Source[]) => Manifest[];

const CONFIRM = `if that is meant, confirm it in the directory with "sha256sum *.yaml > ${CHECKSUMS}", naming every manifest`;

/**
 * Throws if `sources` cannot be read, or look like `before` with a part lost. A file that is cut short or deleted can
 * leave valid YAML that allows more, and nothing in it tells that from an edit.
 */
export function refuseDamage(sources: readonly Source[], before: readonly Source[], parse: Parse): void {
  const now = readResources(parse(sources), 'default');
  // An object that cannot even be named could have applied to any machine.
  const unreadable = now.problems.find(({ type }) => type !== 'duplicate');
  if (unreadable) throw new Error(`${formatLocation(locate(unreadable))}: ${unreadable.message}`);

  const ids = new Set(now.resources.map(({ id }) => id));
  const texts = new Map(sources.map(({ name, text }) => [name, text]));
  const changed = before.filter(({ name, text }) => texts.get(name) !== text);
  const gone = readResources(parse(changed), 'default').resources.find(({ id }) => !ids.has(id));
  if (gone) throw new Error(`${formatLocation(locate({ resource: gone }))}: ${gone.id} is no longer there; ${CONFIRM}`);

  const earlier = new Map(before.map(({ name, text }) => [name, text]));
  const cut = sources.find(({ name, text }) => endsEarly(text, earlier.get(name) ?? text));
  if (cut)
    throw new Error(`${cut.name}:${cut.text.trimEnd().split('\n').length}: it ends earlier than it did; ${CONFIRM}`);
}

/** Whether the last document is only the beginning of one that the file had, and none of them whole. */
function endsEarly(text: string, before: string): boolean {
  if (text === before) return false;
  const [last, earlier] = [documentsOf(text).at(-1), documentsOf(before)];
  return last !== undefined && !earlier.includes(last) && earlier.some((document) => document.startsWith(last));
}

/** Without comments and blank lines, whose loss changes nothing. */
function documentsOf(text: string): string[] {
  const withoutComments = (line: string): string => line.replace(/(^|\s)#.*/, '').trimEnd();
  const lines = text
    .replace(/^\uFEFF/, '')
    .split(/\r?\n/)
    .map(withoutComments)
    .filter(Boolean);
  return lines
    .join('\n')
    .split(/^---$/m)
    .map((document) => document.trim())
    .filter(Boolean);
}
