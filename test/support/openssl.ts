import { execFileSync, spawnSync } from 'node:child_process';
import { createPublicKey, generateKeyPairSync, randomBytes } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { scratch } from './directory.js';

// Test CAs made by OpenSSL, and its verdict on what we issue.

export interface TestCa {
  /** PEM, as is the rest. */
  key: string;
  cert: string;
  /** `cert` and the intermediates above it. Empty for a root. */
  chain: string;
  root: string;
}

export interface CaOptions {
  name?: string;
  keyType?: string;
  days?: number;
  /** Certify this key, and not a new one. */
  key?: string;
  /** Lines of an OpenSSL extension file, in place of those of a plain CA. */
  extensions?: string[];
  /** More arguments for `openssl x509`. */
  args?: string[];
}

export const CA_EXTENSIONS = ['basicConstraints=critical,CA:TRUE', 'keyUsage=critical,keyCertSign,cRLSign'];

export const openssl = (args: string[], options: { cwd?: string; input?: string | Buffer } = {}) =>
  execFileSync('openssl', args, { ...options, encoding: 'utf8', stdio: 'pipe' });

/** A new key as `openssl genpkey` writes it. Node's own OpenSSL makes it, which saves starting a process. */
export function opensslKey(keyType = 'P-256') {
  const { privateKey } =
    keyType === 'Ed25519'
      ? generateKeyPairSync('ed25519')
      : keyType.startsWith('RSA-')
        ? generateKeyPairSync('rsa', { modulusLength: Number(keyType.slice(4)) })
        : generateKeyPairSync('ec', { namedCurve: keyType });
  return privateKey.export({ type: 'pkcs8', format: 'pem' }).toString();
}

/** A root or, beneath `parent`, an intermediate. */
export function makeCa(options: CaOptions = {}, parent?: TestCa): TestCa {
  const { name = `Test ${parent ? 'Intermediate' : 'Root'} ${randomBytes(4).toString('hex')}`, days = 3650 } = options;
  const key = options.key ?? opensslKey(options.keyType);
  const identifiers = ['subjectKeyIdentifier=hash', ...(parent ? ['authorityKeyIdentifier=keyid'] : [])];
  const extensions = [...identifiers, ...(options.extensions ?? CA_EXTENSIONS)].join('\n');
  const spki = createPublicKey(key).export({ type: 'spki', format: 'pem' });
  const cwd = scratch({ key, spki, extensions, 'parent.key': parent?.key ?? '', 'parent.crt': parent?.cert ?? '' });
  const subject = ['-subj', `/O=Example/CN=${name}`, '-force_pubkey', 'spki'];
  const signer = parent ? ['-CA', 'parent.crt', '-CAkey', 'parent.key'] : ['-key', 'key'];
  const terms = [
    '-days',
    String(days),
    '-set_serial',
    `0x1${randomBytes(12).toString('hex')}`,
    '-extfile',
    'extensions',
  ];
  openssl(['x509', '-new', ...subject, ...signer, ...terms, ...(options.args ?? []), '-out', 'crt'], { cwd });
  const cert = readFileSync(join(cwd, 'crt'), 'utf8');
  return { key, cert, chain: parent ? cert + parent.chain : '', root: parent?.root ?? cert };
}

/** A CA in Istio's `cacerts` layout. */
export function cacerts({ key, cert, chain, root }: TestCa) {
  return { 'ca-key.pem': key, 'ca-cert.pem': cert, 'cert-chain.pem': chain + root, 'root-cert.pem': root };
}

/** `OK`, or what `openssl verify -x509_strict` has against the first certificate of `chain`. */
export function opensslVerify(chain: string, roots: string, ...args: string[]) {
  const cwd = scratch({ chain, roots });
  const verify = [
    'verify',
    '-x509_strict',
    '-no-CApath',
    '-no-CAstore',
    '-CAfile',
    'roots',
    '-untrusted',
    'chain',
    ...args,
    'chain',
  ];
  const { status, stderr } = spawnSync('openssl', verify, { cwd, encoding: 'utf8' });
  return status === 0 ? 'OK' : stderr;
}
