import { readlink, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Svid } from '../client/svid.js';
import { writeCertificates } from '../pki/certificate.js';
import { checkStorePassword, keyStore, trustStore } from '../pki/pkcs12.js';
import { writePrivateKey } from '../pki/signer.js';
import { building } from '../runtime/cleanup.js';
import { UsageError } from '../runtime/errors.js';
import type { Stop } from '../runtime/repeat.js';
import { TICK } from '../runtime/schedule.js';
import type { AgentContext } from './context.js';
import { SVID_FILES } from './identity/directory.js';
import type { Feed } from './identity/feed.js';
import { CURRENT, replaceFiles } from './identity/files.js';
import { lockDirectory } from './identity/lock.js';
import { reloadOnChange } from './identity/reload.js';
import { makeDirectory, resolvePermissions } from './permissions.js';
import type { OutputSettings } from './settings.js';

interface OutputFile {
  readonly name: string;
  /** The formats that it is part of. */
  readonly formats: OutputSettings['formats'];
  readonly holdsKey?: true;
  content(svid: Svid, password: string): string | Buffer;
}

const KEY_ALIAS = 'svid';

const FILES: readonly OutputFile[] = [
  { name: SVID_FILES.key, formats: ['pem'], holdsKey: true, content: ({ key }) => writePrivateKey(key) },
  { name: SVID_FILES.chain, formats: ['pem'], content: ({ chain }) => writeCertificates(chain) },
  { name: SVID_FILES.roots, formats: ['pem', 'combined'], content: ({ roots }) => writeCertificates(roots) },
  {
    name: 'combined.pem',
    formats: ['combined'],
    holdsKey: true,
    content: ({ key, chain }) => writeCertificates(chain) + writePrivateKey(key),
  },
  {
    name: 'keystore.p12',
    formats: ['pkcs12'],
    holdsKey: true,
    content: ({ key, chain }, password) => keyStore(key, chain, KEY_ALIAS, password),
  },
  { name: 'truststore.p12', formats: ['pkcs12'], content: ({ roots }, password) => trustStore(roots, password) },
];

/** Keeps a copy of the identity for one program, and then runs its reload command. A failure holds up nothing else. */
export function startOutput(
  output: OutputSettings,
  feed: Pick<Feed<Svid>, 'get'>,
  context: AgentContext,
): Promise<Stop> {
  return building(async (cleanup) => {
    const { directory, formats, reload } = output;
    const permissions = await resolvePermissions(output, 0o640);
    const wanted = FILES.filter((file) => file.formats.some((format) => formats.includes(format)));
    passwordOf(output);
    try {
      await makeDirectory(directory);
      cleanup.add(await lockDirectory(directory));
    } catch (cause) {
      throw new Error(`cannot use ${directory}`, { cause });
    }

    let written: Svid | undefined;
    async function write(): Promise<void> {
      const svid = feed.get();
      if (!svid || svid === written) return;
      const password = passwordOf(output);
      const files = wanted.map(({ name, holdsKey, content }) => ({
        name,
        content: content(svid, password),
        permissions: holdsKey ? permissions : { ...permissions, mode: 0o644 },
      }));
      await replaceFiles(directory, files);
      for (const file of FILES) if (!wanted.includes(file)) await removeLink(directory, file.name);
      written = svid;
    }

    const writeOrReport = () => context.problems.watch(`output ${directory}`, write);
    await writeOrReport();
    cleanup.add(context.repeat(TICK, writeOrReport));
    if (reload) cleanup.add(reloadOnChange(reload, { get: () => written }, context, `reload ${directory}`));
    return cleanup.run;
  });
}

function passwordOf({ directory, password }: OutputSettings): string {
  if (!password) return '';
  try {
    const text = password();
    checkStorePassword(text);
    return text;
  } catch (cause) {
    throw new UsageError(`cannot use the password for ${directory}`, { cause });
  }
}

/** Removes what an earlier choice of formats has left, and no file of anyone else's. */
async function removeLink(directory: string, name: string): Promise<void> {
  const target = await readlink(join(directory, name)).catch(() => undefined);
  if (target === join(CURRENT, name)) await rm(join(directory, name));
}
