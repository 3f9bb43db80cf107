import { scratch } from './directory.js';
import { openssl, type TestCa } from './openssl.js';

/** Signs a CA's CSR with OpenSSL, as docs/guides/offline-root.md does. `extensions` take the place of those that it asks for. */
export function signOffline(csr: string, root: TestCa, extensions?: string[]) {
  const cwd = scratch({ csr, 'root.pem': root.cert, 'root.key': root.key, extensions: extensions?.join('\n') ?? '' });
  const source = extensions ? ['-extfile', 'extensions'] : ['-copy_extensions', 'copy'];
  return openssl(['x509', '-req', '-in', 'csr', '-CA', 'root.pem', '-CAkey', 'root.key', '-days', '365', ...source], {
    cwd,
  });
}
