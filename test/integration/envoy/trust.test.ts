import { createServer } from 'node:https';
import { createSecureContext } from 'node:tls';
import { expect, test } from 'vitest';
import { revoke } from '../../../src/revocation/revocations.js';
import { egress, ingress, machine, serviceEntry } from '../../access/envoy/manifests.js';
import { authorization, destinationRule, from, meshConfig, meshOf, STRICT } from '../../access/manifests.js';
import { startAgentCa } from '../../support/agent.js';
import { inDirectory } from '../../support/crl.js';
import { startPartner } from '../../support/federation.js';
import { makeCa } from '../../support/openssl.js';
import {
  agentOf,
  credentialsOf,
  echoes,
  freePorts,
  httpApplication,
  idOf,
  serve,
  startMachine,
  statusOf,
  tcpApplication,
} from './rig.js';

const PARTNER = 'spiffe://partner.example/ns/shop/sa/web';
const FEDERATED = meshConfig({
  trustDomainAliases: ['old.example'],
  caCertificates: [{ trustDomains: ['partner.example'] }],
});

async function ports() {
  const [http, tcp] = await freePorts(2);
  const listeners = [ingress(http, 'HTTP', await httpApplication()), ingress(tcp, 'TCP', await tcpApplication())];
  const tries = async (credentials) => [
    await statusOf({ port: http, credentials }),
    await echoes({ port: tcp, credentials }),
  ];
  return { http, tcp, listeners, tries };
}

test("a partner's roots vouch for the partner's trust domain, and for no other", async () => {
  const root = makeCa();
  const authority = inDirectory(root);
  const partner = await startPartner({ authority });
  const ca = await startAgentCa({ federation: { peers: [partner.peer] } });
  const { listeners, tries } = await ports();
  function fromPartnersRoot(...ids: string[]) {
    const names = `subjectAltName=${ids.map((id) => `URI:${id}`)}`;
    const { key, cert } = makeCa(
      { extensions: [names, 'basicConstraints=CA:FALSE', 'keyUsage=digitalSignature'] },
      root,
    );
    return { key, cert };
  }
  const [local] = await freePorts(1);
  const outside = async (name: string, id: string) => [
    serviceEntry(
      name,
      [
        [
          local,
          'HTTP',
          await serve(
            createServer({ ...fromPartnersRoot(id), ALPNProtocols: ['istio-http/1.1'] }, (_, response) =>
              response.end(),
            ),
          ),
        ],
      ],
      {
        workloadSelector: undefined,
        endpoints: [{ address: '127.0.0.1' }],
        subjectAltNames: [PARTNER, idOf('shop', 'admin')],
      },
    ),
    destinationRule(name, { host: `${name}.internal`, trafficPolicy: { tls: { mode: 'ISTIO_MUTUAL' } } }),
  ];
  const mesh = meshOf(
    FEDERATED,
    STRICT,
    machine('api', { ingress: listeners, egress: [egress(local, '*.internal')] }),
    authorization('allow', {
      rules: [from({ principals: [PARTNER, idOf('shop', 'admin')].map((id) => id.slice(9)) })],
    }),
    await outside('partner', PARTNER),
    await outside('forged', idOf('shop', 'admin')),
    await outside('other', `${PARTNER}-2`),
  );
  await startMachine(mesh, 'shop/api', await agentOf(ca, idOf('shop', 'api')));
  const asPartner = (...ids: string[]) => createSecureContext(fromPartnersRoot(...ids));

  const allowed = asPartner(PARTNER);
  await expect.poll(() => tries(allowed)).toEqual([200, true]);
  expect(await tries(await credentialsOf(ca, idOf('shop', 'admin')))).toEqual([200, true]);
  expect(await tries(await credentialsOf(ca, idOf('shop', 'web')))).toEqual([403, false]);
  expect(await tries(asPartner(idOf('shop', 'admin')))).toEqual([0, false]);
  const [status, echoed] = await tries(asPartner(`${PARTNER}-2`, idOf('shop', 'admin')));
  expect([[0, 403].includes(status), echoed]).toEqual([true, false]);

  const calls = ['partner', 'forged', 'other'].map((name) =>
    statusOf({ port: local }, { headers: { host: `${name}.internal` } }),
  );
  expect(await Promise.all(calls)).toEqual([200, 503, 503]);
});

test.each([
  ['alone', []],
  ['that federates', [FEDERATED]],
])('a machine %s refuses a revoked caller, and no other', async (_, config) => {
  const ca = await startAgentCa({ crl: { sign: true } });
  const { listeners, tries } = await ports();
  const [web, cron] = [await credentialsOf(ca, idOf('shop', 'web')), await credentialsOf(ca, idOf('shop', 'cron'))];
  const agent = await agentOf(ca, idOf('shop', 'api'));
  await startMachine(meshOf(config, STRICT, machine('api', { ingress: listeners })), 'shop/api', agent);
  expect(await tries(web)).toEqual([200, true]);
  await revoke(ca.core.store, { by: 'id', target: idOf('shop', 'web'), revokedAt: ca.clock() });
  await expect.poll(() => agent.after(10_000).then(() => tries(web))).toEqual([0, false]);
  expect(await tries(cron)).toEqual([200, true]);
});

test('a machine refuses a revoked server', async () => {
  const ca = await startAgentCa({ crl: { sign: true } });
  const { tcp, listeners } = await ports();
  const mesh = meshOf(
    machine('api', { ingress: listeners }, { address: '127.0.0.2' }),
    serviceEntry('api', [[tcp, 'TCP']]),
    machine('web', { egress: [egress(tcp, 'api.internal', 'TCP')] }),
  );
  const web = await agentOf(ca, idOf('shop', 'web'));
  await startMachine(mesh, 'shop/api', await agentOf(ca, idOf('shop', 'api')));
  await startMachine(mesh, 'shop/web', web);
  expect(await echoes({ port: tcp })).toBe(true);
  await revoke(ca.core.store, { by: 'id', target: idOf('shop', 'api'), revokedAt: ca.clock() });
  await expect.poll(() => web.after(10_000).then(() => echoes({ port: tcp }))).toBe(false);
  const credentials = await credentialsOf(ca, idOf('shop', 'unchecking'));
  expect(await echoes({ host: '127.0.0.2', port: tcp, credentials })).toBe(true);
});
