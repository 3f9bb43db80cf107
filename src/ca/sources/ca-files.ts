import { createPublicKey } from 'node:crypto';
import { createBundle, type KeyCertBundle } from '../../pki/bundle.js';
import { readCertificates } from '../../pki/certificate.js';
import { PkiError } from '../../pki/error.js';
import { trustAnchors } from '../../pki/roots.js';
import { describeKey, localSigner, readPrivateKey } from '../../pki/signer.js';

/** The text of each file that is there, by name. */
export type CaFiles = Readonly<Record<string, string | undefined>>;

interface Layout {
  readonly key: string;
  readonly certificate: string;
  readonly chain?: string;
  readonly roots: string;
}

const CACERTS: Layout = {
  key: 'ca-key.pem',
  certificate: 'ca-cert.pem',
  chain: 'cert-chain.pem',
  roots: 'root-cert.pem',
};
const TLS: Layout = { key: 'tls.key', certificate: 'tls.crt', roots: 'ca.crt' };

export const CA_FILE_NAMES: readonly string[] = [CACERTS, TLS].flatMap(Object.values);

export interface CaFilesOptions {
  /** The directory or Secret, for messages. */
  readonly origin: string;
  readonly passphrase?: string;
  readonly trustDomain: string;
  readonly now: number;
}

/** Reads a CA in Istio's `cacerts` layout or in cert-manager's. Each error names the file, the cause and the remedy. */
export function readCaFiles(files: CaFiles, { origin, passphrase, trustDomain, now }: CaFilesOptions): KeyCertBundle {
  // Where both are present, istiod takes the TLS layout too.
  const layout = files[TLS.certificate] === undefined ? CACERTS : TLS;

  function read<T>(name: string, parse: (text: string) => T): T {
    const text = files[name];
    if (text === undefined) {
      throw new PkiError(
        `${origin}/${name} is missing; supply ca-cert.pem, ca-key.pem, cert-chain.pem and root-cert.pem, or tls.crt, tls.key and ca.crt`,
      );
    }
    try {
      return parse(text);
    } catch (cause) {
      throw new PkiError(`${origin}/${name} cannot be used`, { cause });
    }
  }

  const candidates = read(layout.certificate, readCertificates);
  const key = read(layout.key, (text) => readPrivateKey(text, passphrase));
  const roots = read(layout.roots, readCertificates);
  read(layout.roots, () => trustAnchors(roots));
  const chain = layout.chain && files[layout.chain]?.trim() ? read(layout.chain, readCertificates) : [];

  // The file may hold the whole chain, in any order, and an expired certificate beside its renewal.
  const publicKey = createPublicKey(key);
  const [certificate] = candidates
    .filter((ca) => ca.publicKey.equals(publicKey))
    .sort((a, b) => b.notAfter - a.notAfter);
  if (!certificate) {
    throw new PkiError(
      `${origin}/${layout.key} does not match ${layout.certificate} (key is ${describeKey(publicKey)}, certificate is ${describeKey(candidates[0].publicKey)}); copy both from the same CA`,
    );
  }
  const signer = read(layout.key, () => localSigner(key));
  try {
    return createBundle({ signer, certificate, chain: [...candidates, ...chain], roots, trustDomain, now });
  } catch (error) {
    if (!(error instanceof PkiError)) throw error;
    throw new PkiError(
      `${origin}/${layout.certificate} cannot sign valid certificates: ${error.message}; supply a valid CA certificate, every CA above it in ${layout.chain ?? layout.certificate}, and its root in ${layout.roots}`,
    );
  }
}
