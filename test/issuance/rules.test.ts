import { expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { lineageOfSerial } from '../../src/pki/serial.js';
import { generateKey } from '../../src/pki/signer.js';
import { parseIdPattern } from '../../src/protocol/id-pattern.js';
import { DAY, HOUR, MINUTE } from '../../src/runtime/time.js';
import { API, WEB } from '../support/castellan.js';
import { startGcp } from '../support/gcp.js';
import { openTestCa } from '../support/pipeline.js';

const TD = 'spiffe://cluster.local';

test.each([
  ['/ns/*/sa/web', '/ns/demo/sa/web', {}],
  ['/ns/{namespace}/**', '/ns/demo/sa/web', { namespace: 'demo' }],
  ['/ns/*', '/ns/demo/sa/web', undefined],
  ['/ns/demo/**', '/ns/demo', undefined],
  ['/ns/demo/**', '/ns/demo2/sa/web', undefined],
  ['/a.c', '/abc', undefined],
  ['/**', '.example/ns', undefined],
])('the pattern %s against %s gives %j', (pattern, id, expected) => {
  expect(parseIdPattern(TD + pattern).match(TD + id)).toEqual(expected);
});

test.each([
  [{ id: `${TD}/ns/de*` }, /whole path segment/],
  [{ id: `${TD}/**/web` }, /must be the last/],
  [{ id: 'spiffe://*/web' }, /whole path segment/],
  [{ id: `${TD}/{a}/{a}` }, /same name/],
  [{ id: 'spiffe://other.example/**' }, /policy\[0\].id: must be in trust domain/],
  [{ id: WEB, mayActFor: ['spiffe://other.example/**'] }, /mayActFor: must be in trust domain/],
  [{ id: WEB, mayActFor: [`${TD}/{a}`] }, /cannot be named here/],
  [{ id: WEB, maxTtl: '2d' }, /above certificates.maxTtl/],
  [{ id: WEB, dnsNames: ['LocalHost'] }, /pose as the CA/],
  [{ id: WEB, dnsNames: ['10.0.0.1'] }, /not a DNS name/],
])('the rule %j is refused', (rule, message) => {
  expect(() => loadConfig({ policy: [rule] })).toThrow(message);
});

test('the first rule that matches sets the lifetime and the key types', async () => {
  const { ask, enrol, outcome, clock } = await openTestCa({
    policy: [
      { id: WEB, maxTtl: '1h', keyTypes: ['P-384', 'RSA'] },
      { id: `${TD}/ns/**`, maxTtl: '10m' },
    ],
  });
  const lifeOf = async (asked) => (await asked).chain[0].notAfter - clock();
  const near = (ttl) => expect.toSatisfy((life) => life <= ttl && life > ttl - MINUTE);
  expect(await outcome({ token: 'web-token' })).toBe('denied key_type_denied');
  expect(await outcome({ token: 'web-token', key: await generateKey('RSA-2048') })).toBe('issued');
  expect(await lifeOf(ask({ token: 'web-token', key: await generateKey('P-384'), ttl: DAY }))).toEqual(near(HOUR));
  expect(await lifeOf(ask({ token: 'api-token' }))).toEqual(near(10 * MINUTE));
  expect(await lifeOf(enrol(`${TD}/vm/1`))).toEqual(near(DAY));
});

test("DNS names come from the ID, and are never the server's or another's", async () => {
  const { enrol } = await openTestCa({
    server: { names: ['ca.mesh.example', '*.ca.example'] },
    policy: [
      { id: `${TD}/vm/{host}`, dnsNames: ['{host}.mesh.example', 'vms.example'] },
      { id: `${TD}/zone/{zone}`, dnsNames: ['*.{zone}.example'] },
      { id: `${TD}/in/{zone}`, dnsNames: ['web.{zone}.example'] },
    ],
  });
  const namesOf = (path) =>
    enrol(TD + path).then(
      ({ chain }) => chain[0].hosts,
      ({ reason }) => reason,
    );
  expect(await namesOf('/vm/db-1')).toEqual(['db-1.mesh.example', 'vms.example']);
  expect(await namesOf('/zone/east')).toEqual(['*.east.example']);
  for (const path of ['/vm/ca', '/zone/mesh', '/in/ca']) expect(await namesOf(path)).toBe('dns_name_reserved');
  for (const path of ['/vm/a.b', '/vm/DB-1', '/vm/a_b', '/vm/-a']) expect(await namesOf(path)).toBe('dns_name_invalid');
});

test("a machine's attributes make its DNS names at every renewal, and never those of an ID that it acts for", async () => {
  const gcp = await startGcp();
  const { ask, outcome } = await openTestCa({
    verifiers: [gcp.verifier, { type: 'client-certificate' }],
    policy: [{ id: `${TD}/**`, dnsNames: ['{instanceName}.{zone}.example'], mayActFor: [WEB] }],
  });
  const holding = await ask({ token: gcp.token() });
  expect((await ask({ holding })).chain[0].hosts).toEqual(['web-1.europe-west1-b.example']);
  expect(await outcome({ holding, impersonate: WEB })).toBe('denied dns_name_invalid');
});

test('an RA gets the listed IDs and no others, and those certificates are not its own to renew', async () => {
  const { ask, enrol, outcome } = await openTestCa({
    policy: [{ id: `${TD}/ra`, mayActFor: [`${TD}/ns/*/sa/web`, `${TD}/castellan/*`] }],
  });
  const holding = await enrol(`${TD}/ra`);
  const web = await ask({ holding, impersonate: WEB });
  expect(web.id).toBe(WEB);
  expect(lineageOfSerial(web.chain[0].serial)).not.toBe(lineageOfSerial(holding.chain[0].serial));
  expect(await outcome({ holding: web })).toBe('unauthenticated not_enrolled');
  expect(await outcome({ holding, impersonate: API })).toBe('denied impersonation_denied');
  expect(await outcome({ holding, impersonate: `${TD}/castellan/server` })).toBe('denied identity_reserved');
  expect(await outcome({ token: 'api-token', impersonate: WEB })).toBe('denied impersonation_denied');
});
