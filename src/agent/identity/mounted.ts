import { createPublicKey } from 'node:crypto';
import { readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { type Svid, svidOf } from '../../client/svid.js';
import { readCertificates, writeCertificates } from '../../pki/certificate.js';
import { readPrivateKey } from '../../pki/signer.js';
import type { Stop } from '../../runtime/repeat.js';
import { SECOND } from '../../runtime/time.js';
import { watched } from '../../runtime/watched-files.js';
import type { AgentContext } from '../context.js';
import type { Material } from '../xds/secrets.js';
import { SVID_FILES } from './directory.js';
import type { Feed } from './feed.js';

/** Istio's names, then those of a Kubernetes TLS Secret. */
export const LAYOUTS = [SVID_FILES, { key: 'tls.key', chain: 'tls.crt', roots: 'ca.crt' }];
const MAX_FILE_BYTES = 1024 * 1024;
const INTERVAL = SECOND / 2;

export type Texts = Partial<Record<keyof typeof SVID_FILES, { readonly name: string; readonly text: string }>>;

export interface Mount<T> {
  readonly directory: string;
  readonly feed: Feed<T>;
  /** In place of the files with the usual names. */
  read?(): Promise<Texts>;
  /** Of the problem, while they cannot be served. */
  readonly topic?: string;
  /** Throws unless the material is fit for its use. */
  accept(material: Material): T;
}

export function asSvid({ key, chain, roots }: Material): Svid {
  if (!key || roots.length === 0) throw new Error('a workload needs a key, a chain and roots');
  return svidOf(key, { chain: [writeCertificates(chain)], roots: writeCertificates(roots) });
}

/** Serves files that something else writes. While they are missing, cut short or mismatched, the last good set stays. */
export async function followMount<T extends Material>(
  mount: Mount<T>,
  { repeat, log, problems }: AgentContext,
): Promise<Stop> {
  const { directory, feed, accept, read = () => readTexts(directory), topic = `files ${directory}` } = mount;

  function serve(texts: Texts): void {
    const material = accept(materialOf(texts));
    const lost = (['chain', 'roots'] as const).find((part) => feed.get()?.[part].length && !material[part].length);
    if (lost) throw new Error(`the file with the ${lost} has gone`);
    feed.set(material);
    log.info({ directory, serial: material.chain[0]?.serial }, 'loaded mounted files');
  }

  const load = watched(read, serve);
  const poll = (): Promise<void> =>
    problems.watch(topic, () =>
      load().catch((cause: unknown) => {
        throw new Error(`cannot serve the files in ${directory}`, { cause });
      }),
    );
  await poll();
  return repeat(INTERVAL, poll);
}

async function readTexts(directory: string): Promise<Texts> {
  for (const layout of LAYOUTS) {
    const texts: Texts = {};
    for (const part of ['key', 'chain', 'roots'] as const) {
      const name = layout[part];
      const file = await readMountedFile(join(directory, name), name).catch((error: NodeJS.ErrnoException) => {
        if (error.code !== 'ENOENT') throw error;
      });
      if (file) texts[part] = file;
    }
    if (Object.keys(texts).length > 0) return texts;
  }
  throw new Error(`it holds neither ${LAYOUTS.map((layout) => Object.values(layout).join(', ')).join(' nor ')}`);
}

export async function readMountedFile(path: string, name: string): Promise<Texts['key']> {
  const found = await stat(path);
  if (!found.isFile() || found.size > MAX_FILE_BYTES)
    throw new Error(`${name} must be a file of at most ${MAX_FILE_BYTES} bytes`);
  return { name, text: await readFile(path, 'utf8') };
}

function materialOf(texts: Texts): Material {
  function parse<T>(file: Texts['key'], read: (text: string) => T): T | undefined {
    try {
      return file && read(file.text);
    } catch (cause) {
      throw new Error(file?.name, { cause });
    }
  }
  const key = parse(texts.key, readPrivateKey);
  const certificates = parse(texts.chain, readCertificates) ?? [];
  const roots = parse(texts.roots, readCertificates) ?? [];
  if (!key && certificates.length === 0) return { chain: [], roots };
  const leaf = key && certificates.find(({ publicKey }) => publicKey.equals(createPublicKey(key)));
  if (!leaf) throw new Error('the key and the certificate are not a pair');
  return { key, chain: [leaf, ...certificates.filter((other) => other !== leaf)], roots };
}
