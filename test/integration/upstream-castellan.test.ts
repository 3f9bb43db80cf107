import { parse } from 'yaml';
import { staticTokens } from '../support/castellan.js';
import { startEmbedded } from '../support/embedded.js';
import { rootsFile } from '../support/signer.js';
import { documented, upstreamContract } from '../support/upstream-contract.js';

upstreamContract('an RA over another Castellan', async () => {
  const { server, authority } = parse(documented('yaml', 'create-certificate'));
  const { policy } = parse(documented('yaml', 'mayActFor'));
  const tokens = { 'ra-token': server.id, 'other-token': 'spiffe://cluster.local/ra/west' };
  const parent = await startEmbedded({ policy, verifiers: [staticTokens(tokens)] });
  const roots = rootsFile(parent.roots());
  const settingsFor = (token: string) => {
    const upstream = { ...authority.upstream, server: parent.address, caFile: roots, token, timeout: '1m' };
    return { server, authority: { ...authority, roots, upstream } };
  };
  return {
    settings: settingsFor('ra-token'),
    unprivileged: settingsFor('other-token'),
    missing: /may not ask for another identity/,
    serverName: server.names[0],
  };
});
