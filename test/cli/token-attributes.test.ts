import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeConfig } from '../support/castellan.js';
import { adminJson, castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';

const VM = 'spiffe://cluster.local/vm';
const settings = { dataDir: scratch(), policy: [{ id: `${VM}/{host}`, commonName: '{host}', ipAddresses: ['{ip}'] }] };
const config = writeConfig(settings);

const create = (host: string, attributes: string[]) =>
  castellan([
    ...['token', 'create', '--config', config, '--id', `${VM}/${host}`],
    ...attributes.flatMap((attribute) => ['--attribute', attribute]),
  ]);

test('attributes reach the certificate, and one that policy does not use gets a note', async () => {
  const ca = await startEmbedded(settings);
  const { stdout, stderr } = await create('db-1', ['ip=10.0.0.7', 'rack=4']);
  expect(stderr).toContain('policy does not use the attribute rack');
  const { chain } = await ca.request({ token: stdout.trim() });
  expect(chain[0]).toMatchObject({ name: 'CN=db-1', hosts: ['10.0.0.7'] });
});

test.each([
  ['db', [], /needs ip; add --attribute ip=VALUE/],
  ['db', ['ip=10.0.0.300'], /ip is "10.0.0.300", which cannot be used/],
  ['db', ['ip=127.0.0.1'], /pose as the CA/],
  ['localhost', ['ip=10.0.0.7'], /pose as the CA/],
  ['a.b', ['ip=10.0.0.7'], /cannot make a common name/],
  ['db', ['ip=10.0.0.7', 'host=other'], /takes host from the ID/],
  ['db', ['ip=10.0.0.7', 'ip=10.0.0.8'], /ip is given twice/],
  ['db', ['ip'], /NAME=VALUE/],
  ['db', ['ip=10.0.0.7,10.0.0.8'], /the value of ip must be/],
  ['db', ['__proto__=a'], /name is a letter/],
  ['db', ['reference=a'], /is reserved/],
])('no token is made for %s with %j', async (host, attributes, message) => {
  const before = await adminJson(config, 'token', 'list');
  expect(await create(host, attributes)).toMatchObject({ code: 2, stdout: '', stderr: expect.stringMatching(message) });
  expect(await adminJson(config, 'token', 'list')).toEqual(before);
});

test('each line of a list has its own attributes, and those of the flags', async () => {
  const list = join(scratch({ list: `${VM}/a ip=10.0.0.1\r\n${VM}/b\tip=10.0.0.2 # spare\r\n` }), 'list');
  expect(await adminJson(config, 'token', 'create', '--from', list, '--attribute', 'rack=4')).toMatchObject([
    { id: `${VM}/a`, attributes: { ip: '10.0.0.1', rack: '4' } },
    { id: `${VM}/b`, attributes: { ip: '10.0.0.2', rack: '4' } },
  ]);
});
