import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { admin, startServer, WEB, writeConfig } from '../support/castellan.js';
import { startGcp } from '../support/gcp.js';
import { AGENT_TOKEN_FILE, startPilotAgent } from '../support/istio.js';

const ttl = '20s';

test('pilot-agent in VM mode enrols with a join token, renews by certificate alone, and stops when revoked', async () => {
  // The agent picks its certificate as it connects, and it has none at first.
  const ca = await startServer(writeConfig({ server: { maxConnectionAge: '2s' } }));
  const options = { address: ca.address, roots: await ca.text('/bundle.pem'), vm: true, ttl };
  const issuedTo = ({ chain }) => ca.until(() => ca.audit().find(({ serial }) => serial === chain[0].serial));

  const agent = startPilotAgent({ ...options, token: await admin(ca.config, 'token', 'create', '--id', WEB) });
  const first = await agent.svid();
  expect(await issuedTo(first)).toMatchObject({ id: WEB, verifier: 'join-token' });
  const besideSpentToken = await agent.svid(first);
  expect(await issuedTo(besideSpentToken)).toMatchObject({ id: WEB, verifier: 'client-certificate' });

  await agent.stop();
  rmSync(join(agent.directory, AGENT_TOKEN_FILE));
  const restarted = startPilotAgent({ ...options, directory: agent.directory });
  const alone = await restarted.svid(await restarted.svid(besideSpentToken));
  expect(await issuedTo(alone)).toMatchObject({ id: WEB, verifier: 'client-certificate' });

  await admin(ca.config, 'revoke', '--serial', first.chain[0].serial);
  await restarted.until(() => restarted.log().includes('this machine has been revoked'));
});

test('pilot-agent in GCE mode gets and renews a certificate with instance identity tokens', async () => {
  const gcp = await startGcp();
  const ca = await startServer(
    writeConfig({ verifiers: [{ ...gcp.verifier, id: 'spiffe://cluster.local/ns/demo/sa/{serviceAccount}' }] }),
  );
  const agent = startPilotAgent({
    address: ca.address,
    roots: await ca.text('/bundle.pem'),
    // It keeps what it fetches at the token's path, whose directory must exist.
    token: 'replaced',
    ttl,
    env: { CREDENTIAL_FETCHER_TYPE: 'GoogleComputeEngine', GCE_METADATA_HOST: new URL(gcp.metadata.origin).host },
  });
  const renewed = await agent.svid(await agent.svid());
  expect(renewed.id).toBe(WEB);
  expect(ca.audit()[0]).toMatchObject({ audit: 'issued', verifier: 'gcp' });
});
