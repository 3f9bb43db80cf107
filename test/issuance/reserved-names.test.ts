import { join } from 'node:path';
import { expect, test } from 'vitest';
import { scratch, writeFiles } from '../support/directory.js';
import { makeCa } from '../support/openssl.js';
import { openTestCa } from '../support/pipeline.js';

const TD = 'spiffe://cluster.local';
const RESERVED = 'denied dns_name_reserved';
const policy = [
  { id: `${TD}/vm/{zone}/{host}`, dnsNames: ['{host}.{zone}.example'] },
  { id: `${TD}/zone/{zone}`, dnsNames: ['*.{zone}.example'] },
  { id: `${TD}/ns/{namespace}/sa/{account}`, dnsNames: ['{account}.{namespace}.svc'] },
  { id: `${TD}/service/{name}`, dnsNames: ['{name}.istio-system.svc'] },
];

function pairFor(names: string) {
  const { key, cert } = makeCa({ extensions: [`subjectAltName=${names}`] });
  return { key, chain: cert };
}
const filesIn = (directory: string) => ({ chain: join(directory, 'chain'), key: join(directory, 'key') });

async function setUp(settings) {
  const ca = await openTestCa({ policy, ...settings });
  return { ...ca, outcomeFor: async (path) => ca.outcome({ token: await ca.joinToken(TD + path) }) };
}

test.each([
  ['server.certificate', (certificate) => ({ server: { certificate } })],
  [
    "the federation endpoint's certificate",
    (certificate) => ({ federation: { endpoint: { listen: '127.0.0.1:0', certificate } } }),
  ],
])('the names in %s are reserved, and follow its files', async (_, settingsWith) => {
  const directory = scratch(pairFor('DNS:CA.Mesh.example,DNS:*.edge.example,DNS:ca*.old.example,IP:192.0.2.1'));
  const { outcomeFor, tick } = await setUp(settingsWith(filesIn(directory)));
  for (const path of ['/vm/mesh/ca', '/zone/mesh', '/vm/edge/any', '/zone/edge', '/vm/old/ca-1']) {
    expect(await outcomeFor(path), path).toBe(RESERVED);
  }
  expect(await outcomeFor('/vm/mesh/next')).toBe('issued');

  writeFiles(directory, { chain: 'damaged' });
  for (let poll = 0; poll < 2; poll++) await tick();
  expect(await outcomeFor('/vm/mesh/ca')).toBe(RESERVED);

  writeFiles(directory, pairFor('DNS:next.mesh.example'));
  for (let poll = 0; poll < 2; poll++) await tick();
  expect([await outcomeFor('/vm/mesh/next'), await outcomeFor('/vm/mesh/ca')]).toEqual([RESERVED, 'issued']);
});

test("the names in istiod's certificate are reserved for istiod, where we issue it", async () => {
  const { outcomeFor } = await setUp({ controllers: { istiodTls: { enabled: true, revisions: ['canary'] } } });
  for (const path of ['/service/istiod', '/ns/istio-system/sa/istiod-canary', '/service/istiod-not-installed-yet']) {
    expect(await outcomeFor(path), path).toBe(RESERVED);
  }
  expect(await outcomeFor('/service/gateway')).toBe('issued');
  expect(await outcomeFor('/ns/istio-system/sa/istiod')).toBe('issued');
  expect(await (await setUp({})).outcomeFor('/service/istiod')).toBe('issued');
});
