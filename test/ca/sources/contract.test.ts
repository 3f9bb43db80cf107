import { join } from 'node:path';
import { scratch } from '../../support/directory.js';
import { cacerts, makeCa } from '../../support/openssl.js';
import { startSigner } from '../../support/signer.js';
import { sourceContract } from '../../support/source-contract.js';

const ca = makeCa({}, makeCa());

sourceContract('a self-signed root', 'creates', () => ({ authority: { mode: 'self-signed' } }));

sourceContract('an installed intermediate', 'waits', () => ({ authority: { mode: 'intermediate' } }));

sourceContract('a directory', 'supplies', () => {
  const directory = scratch(cacerts(ca));
  return { authority: { mode: 'intermediate', directory }, rootsFile: join(directory, 'root-cert.pem') };
});

for (const mode of ['intermediate', 'ra']) {
  sourceContract(`an upstream in ${mode} mode`, 'supplies', async () => {
    const signer = await startSigner(Date.now, ca);
    return { authority: signer[mode], rootsFile: signer.roots, requests: signer.requests };
  });
}
