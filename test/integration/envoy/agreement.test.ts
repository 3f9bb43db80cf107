import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { expect, test } from 'vitest';
import { staticBootstrap } from '../../../src/access/envoy/bootstrap.js';
import { compileWorkload } from '../../../src/access/envoy/compile.js';
import { machineNamed } from '../../../src/access/envoy/machines.js';
import { explainCall } from '../../../src/access/explain.js';
import { meshOf } from '../../access/manifests.js';
import { choices } from '../../istio/generator/choices.js';
import { randomClaims } from '../../istio/generator/tokens.js';
import { startAgentCa } from '../../support/agent.js';
import { scratch } from '../../support/directory.js';
import { startPartner } from '../../support/federation.js';
import { CALLERS, KEYS, PATHS, randomMachine, SOURCES } from './random-machines.js';
import {
  agentOf,
  call,
  credentialsOf,
  echoes,
  freePorts,
  httpApplication,
  idOf,
  runEnvoy,
  tcpApplication,
} from './rig.js';

const SEED = Number(process.env.SEED ?? 14);
const [MACHINES, CALLS] = [100, 30];
const FORCED = idOf('forced', 'client');

function randomCall(random, { name, http, tcp }) {
  const from = random.pick(['outside', 'outside', FORCED, ...CALLERS]);
  const [port, sourceIp] = [random.pick([http, http, http, tcp]), random.pick(SOURCES)];
  const connection = { from, to: `${name}.internal:${port}`, port, sourceIp };
  if (port === tcp) return { ...connection, protocol: 'tcp' };
  const optional = {
    'x-team': random.pick(['red', 'blue', 'Red', '']),
    'x-forwarded-for': random.pick([...SOURCES, '192.0.2.1']),
  };
  const headers = {
    host: random.pick([`${name}.internal`, `${name}.internal:80`, 'WEB.example', 'api.shop.svc.cluster.local']),
    ...Object.fromEntries(Object.entries(optional).filter(() => random.chance(0.5))),
  };
  const request = { method: random.pick(['GET', 'GET', 'POST', 'PUT', 'DELETE']), path: random.pick(PATHS), headers };
  return { ...connection, ...request, onlyHeaders: true, claims: random.maybe(0.5, () => randomClaims(random)) };
}

/** On TCP a caller cannot tell a refusal by policy from one of the connection, so Envoy's log has to. */
async function observe({ port, protocol, sourceIp, method, path, headers, claims }, connection) {
  const to = { port, localAddress: sourceIp, ...connection };
  if (protocol === 'tcp') return { verdict: (await echoes(to)) ? 'allow' : 'closed' };
  const authorization = claims && { authorization: `Bearer ${KEYS[claims.iss].sign(claims)}` };
  const { status, body } = await call(to, { method, path, headers: { ...headers, ...authorization } });
  if (status !== 200) return { verdict: { 0: 'fails', 400: 'deny', 401: 'deny', 403: 'deny' }[status] ?? body };
  return {
    verdict: 'allow',
    identity: /URI=(.*)/.exec(JSON.parse(body).headers['x-forwarded-client-cert'])?.[1] ?? null,
  };
}

test(`Envoy does what explain says with ${MACHINES * CALLS} random calls to ${MACHINES} random machines`, async () => {
  const partner = await startPartner();
  const ca = await startAgentCa({ federation: { peers: [partner.peer] } });
  const credentials = {};
  for (const id of [FORCED, ...CALLERS])
    credentials[id] = await credentialsOf(id.includes('partner') ? partner : ca, id);
  const agent = await agentOf(ca, idOf('shop', 'api'));

  const random = choices(SEED);
  const applications = [await httpApplication(), await tcpApplication()];
  const ports = await freePorts(2 * MACHINES);
  const machines = Array.from({ length: MACHINES }, (_, index) => {
    const machine = randomMachine(random, index, ports.slice(2 * index, 2 * index + 2), applications);
    const mesh = meshOf(machine.objects);
    const config = compileWorkload(mesh, machineNamed(mesh, `shop/${machine.name}`));
    return { ...machine, mesh, bootstrap: staticBootstrap(config, { node: 'all', sdsSocket: agent.socket }) };
  });
  // One Envoy stands for them all.
  const resources = machines.map(({ bootstrap }) => bootstrap.static_resources);
  const listeners = resources.flatMap(({ listeners }) => listeners);
  const clusters = [
    ...new Map(resources.flatMap(({ clusters }) => clusters.map((each) => [each.name, each]))).values(),
  ];
  const file = join(scratch(), 'envoy.json');
  writeFileSync(file, JSON.stringify({ ...machines[0].bootstrap, static_resources: { listeners, clusters } }));
  const envoy = await runEnvoy(file);
  const federating = machines.find(({ mesh, name, http }) => {
    return explainCall(mesh, { from: CALLERS.at(-1), to: `${name}.internal:${http}` }).mtls;
  });
  await envoy.until(
    async () => (await call({ port: federating.http, credentials: credentials[CALLERS.at(-1)] })).status,
  );

  const disagreements: string[] = [];
  const seen = new Map<string, number>();
  const tcpDenials = new Map<number, number>();
  for (const machine of machines) {
    const calls = Array.from({ length: CALLS }, () => randomCall(random, machine));
    const compare = async (each) => {
      // What the caller's own proxy would send is tried in services.test.ts. Here the test sends it.
      const isMutual = explainCall(machine.mesh, each).reasons[0].text.includes('sends mTLS');
      const servername = `outbound_.${each.port}_._.${machine.name}.internal`;
      const { verdict, identity, decidedBy } = explainCall(machine.mesh, { ...each, sni: isMutual ? servername : '' });
      const observed = await observe(each, isMutual ? { credentials: credentials[each.from], servername } : {});
      const isTcp = each.protocol === 'tcp';
      const expected =
        verdict === 'allow'
          ? { verdict, ...(!isTcp && { identity }) }
          : { verdict: isTcp && verdict !== 'unknown' ? 'closed' : verdict };
      // A port without mTLS hands the handshake to the application, unless a rule refuses that too.
      const reachesRules = !isMutual || identity !== null;
      if (isTcp && verdict === 'deny') tcpDenials.set(each.port, (tcpDenials.get(each.port) ?? 0) + 1);
      if (isTcp && !reachesRules) tcpDenials.set(each.port, Number.NaN);
      if (!isDeepStrictEqual(observed, expected))
        disagreements.push(JSON.stringify({ ...each, observed, expected, because: decidedBy?.text }));
      const kind = `${isTcp ? 'tcp' : 'http'} ${isMutual ? 'mtls' : 'plaintext'} ${verdict}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
    };
    await Promise.all(calls.map(compare));
  }

  expect(disagreements).toEqual([]);
  const logged = (port: number) =>
    envoy.log().filter(({ to, details }) => to === `127.0.0.1:${port}` && details?.startsWith('rbac_access_denied'))
      .length;
  const countable = [...tcpDenials].filter(([, count]) => !Number.isNaN(count));
  await expect.poll(() => countable.map(([port]) => [port, logged(port)])).toEqual(countable);
  for (const protocol of ['http', 'tcp'])
    for (const transport of ['mtls', 'plaintext'])
      for (const verdict of ['allow', 'deny', 'fails'])
        expect(seen.get(`${protocol} ${transport} ${verdict}`), `${protocol} ${transport} ${verdict}`).toBeGreaterThan(
          10,
        );
});
