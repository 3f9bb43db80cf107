import { mkdir, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type CaContext, openHeld } from '../ca/context.js';
import { refuseOldRecord, requireRecord } from '../ca/continuity/creation.js';
import { readCaDirectory } from '../ca/sources/directory.js';
import { trustOf } from '../ca/trust.js';
import { type Certificate, writeCertificates } from '../pki/certificate.js';
import { writePrivateKey } from '../pki/signer.js';
import { NeedsOperator, UsageError } from '../runtime/errors.js';

export interface Exported {
  /** In the `cacerts` layout. */
  readonly files: Readonly<Record<string, string>>;
  readonly signer: Certificate;
  readonly roots: readonly Certificate[];
}

/** The CA that signs now, with the whole trust bundle, as istiod reads them. */
export async function exportCa(context: CaContext): Promise<Exported> {
  await refuseOldRecord(context);
  const record = await requireRecord(context);
  const { held } = record.current;
  if (!held) {
    throw new NeedsOperator(
      'the CA key is not in our key store: files or an upstream supply this CA; give istiod those files, or an intermediate from that upstream',
    );
  }
  const { signer, certificate, path } = await openHeld(context, record.current);
  if (!signer.privateKey) {
    throw new NeedsOperator(
      `the CA key cannot leave the ${held.key.store} key store, and istiod needs it in a file; rotate to a file or kubernetes key store first`,
    );
  }
  const { roots, rootsPem } = trustOf(record, context.clock());
  const files = {
    'ca-key.pem': writePrivateKey(signer.privateKey),
    'ca-cert.pem': certificate.pem,
    'cert-chain.pem': writeCertificates(path),
    'root-cert.pem': rootsPem,
  };
  return { files, signer: certificate, roots };
}

/** Says whether it wrote anything. CA files that hold something else are replaced only with `force`. */
export async function writeCaDirectory(directory: string, files: Exported['files'], force: boolean): Promise<boolean> {
  const found = await readCaDirectory(directory);
  const differing = Object.keys(found).filter((name) => found[name] !== files[name]);
  const inTheWay = differing.filter((name) => found[name] !== undefined);
  if (inTheWay.length > 0 && !force) {
    throw new UsageError(
      `${directory} holds other CA files (${inTheWay.join(', ')}); name an empty directory, or add --force`,
    );
  }
  await mkdir(directory, { recursive: true, mode: 0o700 });
  for (const name of differing) {
    const [file, draft, text] = [join(directory, name), join(directory, `.${name}.draft`), files[name]];
    // What is left of the other layout goes, since istiod would prefer it.
    await rm(text === undefined ? file : draft, { force: true });
    if (text === undefined) continue;
    try {
      await writeFile(draft, text, { flag: 'wx', mode: name === 'ca-key.pem' ? 0o600 : 0o644 });
      await rename(draft, file);
    } finally {
      await rm(draft, { force: true });
    }
  }
  return differing.length > 0;
}
