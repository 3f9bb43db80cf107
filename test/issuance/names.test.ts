import { X509Certificate } from 'node:crypto';
import { expect, test } from 'vitest';
import { policyWarnings } from '../../src/app/check-policy.js';
import { loadConfig } from '../../src/config/load.js';
import { attributeRecords } from '../../src/enrolment/attributes.js';
import { pruneJoinTokens } from '../../src/enrolment/join-tokens.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { DAY } from '../../src/runtime/time.js';
import { scratch } from '../support/directory.js';
import { CA_EXTENSIONS, cacerts, makeCa, opensslVerify } from '../support/openssl.js';
import { openTestCa } from '../support/pipeline.js';

const TD = 'spiffe://cluster.local';
const id = `${TD}/vm/{host}`;

/** Gives the subject and hosts of a machine's certificate, or the reason for its refusal. */
async function namer(settings) {
  const ca = await openTestCa(settings);
  return async (path: string, attributes = {}) =>
    ca.ask({ token: await ca.joinToken(TD + path, 1, attributes) }).then(
      ({ chain, roots }) => {
        expect(opensslVerify(writeCertificates(chain), writeCertificates(roots))).toBe('OK');
        return [chain[0].name, ...chain[0].hosts];
      },
      ({ reason }) => reason,
    );
}

test.each([
  [{ commonName: 'LocalHost' }, /commonName: .*pose as the CA/],
  [{ commonName: '127.0.0.1' }, /commonName: .*pose as the CA/],
  [{ commonName: '*.example' }, /cannot be a common name/],
  [{ commonName: 'a,O=b' }, /cannot be a common name/],
  [{ commonName: '{host' }, /cannot be a common name/],
  [{ commonName: '' }, /cannot be a common name/],
  [{ commonName: 'a'.repeat(65) }, /at most 64/],
  [{ commonName: '{host}-{zone}' }, /read the same/],
  [{ ipAddresses: ['127.0.0.1'] }, /ipAddresses: .*pose as the CA/],
  [{ ipAddresses: ['::ffff:127.0.0.1'] }, /IPv6 form/],
  [{ ipAddresses: ['10.0.0.0/8'] }, /cannot make an IP address/],
  [{ ipAddresses: ['10.{rest}'] }, /cannot make an IP address/],
  [{ ipAddresses: ['{host}.example'] }, /cannot make an IP address/],
])('the rule %j is refused as it loads', (rule, message) => {
  expect(() => loadConfig({ policy: [{ id, ...rule }] })).toThrow(message);
});

test('an RA can have no rule with a common name', () => {
  const upstream = { type: 'kubernetes', signerName: 'example.org/mesh' };
  const authority = { mode: 'ra', roots: 'roots.pem', upstream };
  expect(() => loadConfig({ authority, policy: [{ id, commonName: '{host}' }] })).toThrow(/cannot be set by an RA/);
});

test('a placeholder that neither the ID nor a verifier can fill gets a warning', () => {
  const policy = [{ id, commonName: '{hots}', dnsNames: ['{host}.{namespace}.example'] }];
  const warningsWith = (type) => policyWarnings(loadConfig({ policy, verifiers: [{ type }] }));
  expect(warningsWith('kubernetes')).toEqual([expect.stringMatching(/^\{hots\} is not a segment/)]);
  expect(warningsWith('join-token')).toEqual([]);
});

test("a token's attributes make the names at each renewal, after the token has been pruned too", async () => {
  const { ask, joinToken, core, clock } = await openTestCa({
    policy: [{ id, commonName: '{host}', ipAddresses: ['{ip}'] }],
  });
  let holding = await ask({ token: await joinToken(`${TD}/vm/db-1`, 1, { ip: '10.0.0.7', host: 'other' }) });
  await pruneJoinTokens(core.store, clock() + DAY);
  expect(await attributeRecords(core.store).list()).toEqual([]);
  for (let renewal = 0; renewal < 2; renewal++) holding = await ask({ holding });
  const leaf = new X509Certificate(holding.chain[0].pem);
  expect([leaf.subject, leaf.subjectAltName]).toEqual(['CN=db-1', `URI:${TD}/vm/db-1, IP Address:10.0.0.7`]);
  expect(holding.chain[0].extensions.get('551d11').critical).toBe(false);
});

test("a value adds no name and no part of one, and takes none of the CA's", async () => {
  const namesOf = await namer({
    server: { names: ['ca', '*.ca.example', '10.0.0.1', 'fd00:0::1'] },
    policy: [
      { id: `${TD}/cn`, commonName: '{v}' },
      { id: `${TD}/in`, commonName: 'web.{v}.example' },
      { id: `${TD}/ip`, ipAddresses: ['{v}'] },
      { id: `${TD}/net`, ipAddresses: ['10.0.0.{v}'] },
    ],
  });
  expect(await namesOf('/cn', { v: 'app_user' })).toEqual(['CN=app_user']);
  expect(await namesOf('/ip', { v: 'FD00:0::2' })).toEqual(['(empty subject)', 'fd00::2']);
  expect(await namesOf('/net', { v: '7' })).toEqual(['(empty subject)', '10.0.0.7']);
  for (const [path, values, reason] of [
    ['/cn', ['a.b', 'a,O=b', '*', 'Web', 'a\0', 'a\n', '', 'a'.repeat(65)], 'common_name_invalid'],
    ['/cn', ['ca'], 'common_name_reserved'],
    ['/in', ['ca'], 'common_name_reserved'],
    [
      '/ip',
      ['a.example', '10.0.0.2,10.0.0.3', '010.0.0.1', '::ffff:a00:1', '0.0.0.0', 'fe80::1%a'],
      'ip_address_invalid',
    ],
    ['/ip', ['10.0.0.1', 'fd00::0001'], 'ip_address_reserved'],
    ['/net', ['256', '01', '1.2'], 'ip_address_invalid'],
    ['/net', ['1'], 'ip_address_reserved'],
  ] as const) {
    for (const v of values) expect([v, await namesOf(path, { v })]).toEqual([v, reason]);
  }
  expect(await namesOf('/ip')).toBe('ip_address_invalid');
});

test("names keep within the chain's name constraints, and a common name is never a CA's", async () => {
  const constraints = 'nameConstraints=critical,permitted;DNS:example.org,permitted;IP:10.0.0.0/255.0.0.0';
  const root = makeCa({ name: 'Top' });
  const issuer = makeCa({ name: 'issuing', extensions: [...CA_EXTENSIONS, constraints] }, root);
  const namesOf = await namer({
    authority: { mode: 'intermediate', directory: scratch(cacerts(issuer)) },
    server: { names: ['ca.example.org'] },
    policy: [
      { id: `${TD}/ip`, ipAddresses: ['{v}'] },
      { id: `${TD}/cn`, commonName: 'web.example.{v}' },
      { id: `${TD}/bare`, commonName: '{v}' },
      { id: `${TD}/both`, commonName: '{v}', dnsNames: ['web.example.org'] },
    ],
  });
  expect(await namesOf('/ip', { v: '10.1.2.3' })).toContain('10.1.2.3');
  expect(await namesOf('/ip', { v: '192.0.2.1' })).toBe('name_constrained');
  expect(await namesOf('/cn', { v: 'org' })).toEqual(['CN=web.example.org']);
  expect(await namesOf('/cn', { v: 'com' })).toBe('name_constrained');
  expect(await namesOf('/bare', { v: 'web' })).toBe('name_constrained');
  expect(await namesOf('/both', { v: 'web' })).toEqual(['CN=web', 'web.example.org']);
  for (const v of ['top', 'issuing']) expect(await namesOf('/both', { v })).toBe('common_name_reserved');
});

test.each([
  ['excluded', 'CN=Admin', ['CN=web'], 'name_constrained'],
  ['permitted', 'O=Example', 'name_constrained', 'name_constrained'],
])('a common name keeps to the %s directory name %s', async (kind, name, web, admin) => {
  const constraints = [`nameConstraints=${kind};dirName:base`, '[base]', name];
  const issuer = makeCa({ extensions: [...CA_EXTENSIONS, ...constraints] }, makeCa());
  const namesOf = await namer({
    authority: { mode: 'intermediate', directory: scratch(cacerts(issuer)) },
    policy: [{ id, commonName: '{host}' }],
  });
  expect([await namesOf('/vm/web'), await namesOf('/vm/admin')]).toEqual([web, admin]);
});
