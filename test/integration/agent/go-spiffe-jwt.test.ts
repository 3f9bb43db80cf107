import { join } from 'node:path';
import { expect, test } from 'vitest';
import { trustBundle } from '../../../src/admin/bundle.js';
import { startAgentCa } from '../../support/agent.js';
import { AGENT_BUNDLE, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { startPartner } from '../../support/federation.js';
import { buildGo } from '../../support/interop.js';
import { JWT } from '../../support/jwt-svids.js';
import { launch, mustRun } from '../../support/process.js';

const DB = 'spiffe://partner.example/db';

async function socketOf(ca, id: string) {
  const socket = join(scratch(), 'api');
  const flags = ['--server', ca.address, '--token', await ca.token(id), '--out', scratch()];
  const agent = launch(process.execPath, [AGENT_BUNDLE, ...flags, '--workload-api-socket', socket]);
  await agent.until(() => agent.output.stderr.includes('"enrolled"'));
  return socket;
}

test("go-spiffe fetches and validates JWT-SVIDs, ours and a federated trust domain's", async () => {
  const program = await buildGo('jwt');
  const partner = await startPartner({
    jwt: { keyType: 'RSA-2048', rules: [{ id: DB, audiences: ['vault'] }] },
    verifiers: [{ type: 'join-token' }, { type: 'client-certificate' }],
  });
  const ca = await startAgentCa({ jwt: JWT, federation: { peers: [partner.peer] } });
  await ca.server.tick();
  const [ours, theirs] = await Promise.all([socketOf(ca, WEB), socketOf(partner, DB)]);
  async function go(issuer, ...args: string[]) {
    const input = JSON.stringify((await trustBundle(issuer.core)).spiffe);
    return Object.values(JSON.parse(await mustRun(program, args, { input })));
  }

  expect(await go(ca, 'vault', ours, ours)).toEqual(Array(4).fill(WEB));
  expect(await go(partner, 'vault', theirs, ours)).toEqual(Array(4).fill(DB));
  await expect(go(ca, 'vault', ours, theirs)).rejects.toThrow('no bundle found for trust domain "cluster.local"');
  await expect(go(ca, 'mail', ours, ours)).rejects.toThrow('PermissionDenied');
});
