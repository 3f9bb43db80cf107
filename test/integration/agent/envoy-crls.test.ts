import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { readCertificates, writeCertificates } from '../../../src/pki/certificate.js';
import { writePrivateKey } from '../../../src/pki/signer.js';
import { launchAgent } from '../../support/agent.js';
import { API, admin, startServer, staticTokens, WEB, writeConfig } from '../../support/castellan.js';
import { inDirectory, opensslCrl } from '../../support/crl.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { envoyProgram, mutualTlsCluster, mutualTlsListener, plainListener, startEnvoy } from '../../support/envoy.js';
import { cacerts, makeCa } from '../../support/openssl.js';
import { freePort, waitFor } from '../../support/process.js';

const PEERS = ['first', 'second', 'third', 'bystander'];
const idOf = (peer: string) => `spiffe://cluster.local/ns/demo/sa/${peer}`;

/** `hello`, or the TLS alert with which Envoy refused. */
function call(port: number, { key, chain, roots }) {
  const tls = { key: writePrivateKey(key), cert: writeCertificates(chain), ca: writeCertificates(roots) };
  return new Promise((resolve) => {
    const options = { host: '127.0.0.1', port, agent: false, ...tls, checkServerIdentity: () => undefined };
    get(options, (reply) => reply.once('data', (body) => resolve(String(body)))).on('error', ({ message }) =>
      resolve(message),
    );
  });
}

test('Envoy refuses a revoked peer and no other, through new issuers, a new intermediate and a new root', async () => {
  await envoyProgram();
  const [oldRoot, newRoot] = [makeCa(), makeCa()];
  const [one, two, three] = [oldRoot, oldRoot, newRoot].map((root) => makeCa({}, root));
  const [current, next] = [one, two].map((intermediate) => inDirectory(intermediate, opensslCrl(oldRoot)));
  const tokens = staticTokens(Object.fromEntries(PEERS.map((peer) => [`${peer}-token`, idOf(peer)])));
  const ca = await startServer(
    writeConfig({
      authority: { ...current, next, signing: 'delegated' },
      crl: { sign: true },
      certificates: { maxTtl: '20s' },
      rotation: { minWait: '2s', clockSkew: '1s' },
      verifiers: [tokens, { type: 'join-token' }, { type: 'client-certificate' }],
    }),
  );

  async function agentFor(id: string) {
    const [out, token] = [scratch(), await admin(ca.config, 'token', 'create', '--id', id)];
    const socket = join(out, 'sds');
    const agent = launchAgent(['--server', ca.address, '--token', token, '--out', out, '--sds-socket', socket]);
    await agent.logged('the CRLs changed');
    return { socket, read: (name: string) => readFileSync(join(out, name), 'utf8') };
  }
  const agents = await Promise.all([agentFor(WEB), agentFor(API)]);
  const ports: Record<string, number> = {};
  for (const name of [...PEERS, 'web', 'plain']) ports[name] = await freePort();
  const listeners = [...PEERS, 'web'].map((peer) => mutualTlsListener(peer, ports[peer], idOf(peer)));
  const clusters = [mutualTlsCluster('api', ports.web, API)];
  const [server] = await Promise.all([
    startEnvoy(agents[1].socket, listeners),
    startEnvoy(agents[0].socket, [plainListener(ports.plain, clusters)], clusters),
  ]);
  const betweenEnvoys = async () => (await fetch(`http://127.0.0.1:${ports.plain}/api`)).text();
  const svidOf = (peer: string) => ca.request({ token: `${peer}-token` });

  /** It is refused as revoked, and so before its 20 seconds are over. */
  async function revokeUnder(intermediate, peer: string) {
    const svid = await waitFor(async () => {
      const candidate = await svidOf(peer);
      return candidate.chain[2]?.pem === intermediate.cert && candidate;
    }, 120_000);
    expect(await call(ports[peer], svid)).toBe('hello');
    await admin(ca.config, 'revoke', '--id', idOf(peer));
    await expect.poll(() => call(ports[peer], svid)).toContain('alert certificate revoked');
  }

  const replies = new Set<string>();
  let running = true;
  const traffic = (async () => {
    for (; running; await sleep(50)) replies.add(await betweenEnvoys().catch(String));
  })();
  try {
    await revokeUnder(one, 'first');
    writeFiles(current.directory, cacerts(two));
    await revokeUnder(two, 'second');
    writeFiles(next.directory, { ...cacerts(three), 'ca-crl.pem': opensslCrl(newRoot) });
    await admin(ca.config, 'rotate', 'start');
    await revokeUnder(three, 'third');
    await waitFor(() => agents.every(({ read }) => read('root-cert.pem') === newRoot.cert), 120_000);
    expect(await betweenEnvoys()).toBe('hello');
  } finally {
    running = false;
    await traffic;
  }
  expect(replies).toEqual(new Set(['hello']));

  await admin(ca.config, 'revoke', '--id', WEB);
  await expect.poll(betweenEnvoys).toContain('upstream connect error');
  expect(readCertificates(agents[0].read('cert-chain.pem'))[0].notAfter).toBeGreaterThan(Date.now());
  expect(await server.stat('listener.web.ssl.fail_verify_error')).toBeGreaterThan(0);
  expect(await call(ports.bystander, await svidOf('bystander'))).toBe('hello');
}, 300_000);
