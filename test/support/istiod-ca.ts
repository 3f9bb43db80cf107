import { makeCa, type TestCa } from './openssl.js';

/** A root like the one that istiod makes for itself: RSA, no SAN, and able to sign only certificates. */
export const istiodRoot = (options: Parameters<typeof makeCa>[0] = {}) =>
  makeCa({
    keyType: 'RSA-2048',
    extensions: ['basicConstraints=critical,CA:TRUE', 'keyUsage=critical,keyCertSign'],
    ...options,
  });

/** What istiod puts in `istio-ca-secret`. */
export const istioCaSecret = ({ key, cert }: TestCa) => ({
  'ca-key.pem': key,
  'ca-cert.pem': cert,
  'root-cert.pem': cert,
  'cert-chain.pem': '',
  'key.pem': '',
});
