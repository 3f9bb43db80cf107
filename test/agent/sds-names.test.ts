import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { identitiesOf } from '../../src/agent/identity-settings.js';
import { openDeltaSds, openSds, readIdentity, startAgentCa, startTestAgent } from '../support/agent.js';
import { scratch } from '../support/directory.js';
import { makeCa } from '../support/openssl.js';
import { waitFor } from '../support/process.js';

let ca;
let pair;
beforeAll(async () => {
  [ca, pair] = [await startAgentCa(), await makeCa()];
});

async function start(directories?: string[]) {
  const [settings, socket] = [await ca.enrolling(), join(scratch(), 'sds')];
  const agent = await startTestAgent({ ...settings, sds: { socket, directories } });
  await agent.svid();
  return { ...agent, socket, out: settings.out };
}
const namesIn = ({ resources }) => resources.map(({ name }) => name);

test('delta sends what is subscribed to, and then only what changes', async () => {
  const agent = await start();
  const stream = openDeltaSds(agent.socket, { resourceNamesSubscribe: ['default'] });
  const first = await stream.message(0);
  stream.send({ responseNonce: first.nonce });
  stream.send({ resourceNamesSubscribe: ['ROOTCA'] });
  await stream.message(1);
  await agent.whenDue();
  expect((await stream.message(2)).resources[0].version).not.toBe(first.resources[0].version);

  stream.send({ resourceNamesUnsubscribe: ['default'], resourceNamesSubscribe: ['ROOTCA'] });
  await stream.message(3);
  const before = agent.identity.get();
  await agent.whenDue();
  await agent.svid(before);
  stream.send({ resourceNamesSubscribe: ['ROOTCA'] });
  await stream.message(4);
  expect(stream.messages.map(namesIn)).toEqual([['default'], ['ROOTCA'], ['default'], ['ROOTCA'], ['ROOTCA']]);
});

test('delta does not send again what a proxy that reconnects says it has', async () => {
  const { socket } = await start();
  const resourceNamesSubscribe = ['default', 'ROOTCA'];
  const { resources } = await openDeltaSds(socket, { resourceNamesSubscribe }).message(0);
  const initialResourceVersions = { default: 'stale', ROOTCA: resources[1].version };
  const again = openDeltaSds(socket, { resourceNamesSubscribe, initialResourceVersions });
  expect(namesIn(await again.message(0))).toEqual(['default']);
});

test("the identity's own files are served by Istio's file names, with no setting", async () => {
  const { socket, out } = await start();
  const [cert, root] = [`file-cert:${out}/cert-chain.pem~${out}/key.pem`, `file-root:${out}/root-cert.pem`];
  const { chain, key, roots } = readIdentity(out);
  expect(await openSds(socket, [cert, root]).secrets(0)).toMatchObject({ [cert]: { chain, key }, [root]: { roots } });
});

test('files in sds.directories are served and followed', async () => {
  const directory = scratch({ 'a.crt': pair.cert, 'a.key': pair.key, 'ca.pem': pair.cert });
  const agent = await start([directory]);
  const [cert, root] = [`file-cert:${directory}/a.crt~${directory}/a.key`, `file-root:${directory}/ca.pem`];
  const [certs, roots] = [openSds(agent.socket, [cert]), openSds(agent.socket, [root])];
  expect((await certs.secrets(0))[cert].chain).toBe(pair.cert);
  expect((await roots.secrets(0))[root].roots).toBe(pair.cert);

  const other = readFileSync(join(agent.out, 'root-cert.pem'), 'utf8');
  writeFileSync(join(directory, 'ca.pem'), other);
  await waitFor(() => agent.after(1000).then(() => roots.messages[1]));
  expect((await roots.secrets(1))[root].roots).toBe(other);
});

test('no other file is served: not by its path, by .., by a link, nor as roots if it is a key', async () => {
  const elsewhere = scratch({ 'a.crt': pair.cert, 'a.key': pair.key });
  const directory = scratch({ 'a.crt': pair.cert, 'b.key': pair.key });
  symlinkSync(join(elsewhere, 'a.key'), join(directory, 'link.key'));
  const agent = await start([directory]);
  const unknown = [
    `file-cert:${directory}/a.crt~${elsewhere}/a.key`,
    `file-root:${directory}/../../../../../..${elsewhere}/a.crt`,
    `file-root:${directory}-beside/a.crt`,
    `file-root:${agent.out}/key.pem`,
  ];
  const failing = [`file-cert:${directory}/a.crt~${directory}/link.key`, `file-root:${directory}/b.key`];
  const stream = openSds(agent.socket, [...unknown, ...failing]);
  expect(await agent.logged(/unknown secret/)).toMatchObject({ unknown });
  await agent.logged(/link\.key is a link that leads out of sds\.directories/);
  await agent.logged(/cannot serve the files in .*: b\.key/);
  stream.send({ resourceNames: [...unknown, ...failing, 'ROOTCA'] });
  expect(Object.keys(await stream.secrets(0))).toEqual(['ROOTCA']);

  stream.call.cancel();
  await expect.poll(() => agent.status().problems).toEqual({});
});

function webServing(directory: string, db: object, more = {}) {
  const web = { out: '/srv/certs/web', sds: { socket: '/srv/web.sock', directories: [directory] }, ...more };
  return () => identitiesOf({ servers: [ca.address], identities: { web, db } });
}
const SERVES_DB = 'identities.web: sds.directories would serve the files of db';
const sds = { socket: '/srv/db.sock' };

test.each([
  ['out', '/srv/certs', { out: '/srv/certs/db' }],
  ['current files', '/srv/db/..data', { out: '/srv/db' }],
  ['output', '/srv/certs', { out: '/srv/db', outputs: [{ directory: '/srv/certs/db' }] }],
  ['mounted files', '/srv/certs', { mounted: '/srv/certs/db', sds }],
  ['gateway', '/srv/certs', { gateways: { shop: '/srv/certs/shop' }, sds }],
])("sds.directories may not hold another identity's %s", (_what, directory, db) => {
  expect(webServing(directory, db)).toThrow(SERVES_DB);
});

test("sds.directories may not hold another identity's directory under a linked name", () => {
  const [real, link] = [scratch(), join(scratch(), 'link')];
  symlinkSync(real, link);
  expect(webServing(link, { out: join(real, 'db') })).toThrow(SERVES_DB);
  expect(webServing(real, { out: join(link, 'db') })).toThrow(SERVES_DB);
});

test('sds.directories may hold its own directory, and a gateway that both identities have', () => {
  const gateways = { shop: '/srv/certs/shop' };
  expect([...webServing('/srv/certs', { gateways, sds }, { gateways })().keys()]).toEqual(['web', 'db']);
});
