import { join } from 'node:path';
import { startAgentCa } from './agent.js';
import { scratch } from './directory.js';
import { makeCa } from './openssl.js';
import { freePort } from './process.js';

export const fileOf = (content: string) => join(scratch({ file: content }), 'file');

/** A certificate for 127.0.0.1 from a root that stands for the Web's. */
export function webCertificate() {
  const root = makeCa();
  const { key, cert } = makeCa({ extensions: ['subjectAltName=IP:127.0.0.1', 'extendedKeyUsage=serverAuth'] }, root);
  return { key, cert, caFile: fileOf(root.cert), files: { chain: fileOf(cert), key: fileOf(key) } };
}

/** The CA of partner.example, with its bundle endpoint. `peer` is how another CA names it. */
export async function startPartner(settings = {}, endpoint = {}) {
  const [trustDomain, listen] = ['partner.example', `127.0.0.1:${await freePort()}`];
  const federation = { endpoint: { listen, ...endpoint } };
  const ca = await startAgentCa({ trustDomain, verifiers: [{ type: 'join-token' }], federation, ...settings });
  const peer = {
    trustDomain,
    url: `https://${listen}/`,
    profile: 'https_spiffe',
    endpointId: `spiffe://${trustDomain}/castellan/server`,
    bundleFile: fileOf(ca.server.roots()),
  };
  return Object.assign(ca, { peer });
}
