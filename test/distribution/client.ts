import { onTestFinished } from 'vitest';
import { envoyConfigClient } from '../../src/client/envoy-config.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';

/** Asks `server` for a config as the holder of `svid` would, until the test ends. */
export function configClientOf(server: { address: string; roots(): string }, svid?) {
  const identity = svid && { key: writePrivateKey(svid.key), chain: writeCertificates(svid.chain) };
  const client = envoyConfigClient({ server: server.address, roots: server.roots(), identity });
  onTestFinished(client.close);
  const nothing = { workload: '', version: '', state: 0, detail: '', problem: '', wait: false };
  return (request = {}) => client.get({ ...nothing, ...request }, new AbortController().signal);
}
