import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { fromKubeconfigFile, fromKubeconfigText } from '../../src/kubernetes/kubeconfig.js';
import { explain } from '../../src/runtime/errors.js';
import { scratch, writeFiles } from '../support/directory.js';

const kubeconfig = (user: object = { token: 'hunter2' }, cluster: object = {}, top: object = {}) => ({
  'current-context': 'one',
  clusters: [{ name: 'c', cluster: { server: 'https://127.0.0.1:1', ...cluster } }],
  users: [{ name: 'u', user }],
  contexts: ['one', 'two'].map((name) => ({ name, context: { cluster: 'c', user: 'u', namespace: `ns-${name}` } })),
  ...top,
});
const saved = (content: string | object, files = {}) =>
  join(scratch({ config: typeof content === 'string' ? content : stringify(content), ...files }), 'config');

test.each([
  ['YAML', stringify(kubeconfig())],
  ['JSON', JSON.stringify(kubeconfig(), null, '\t')],
  ['YAML with CRLF and a BOM', `\uFEFF${stringify(kubeconfig()).replaceAll('\n', '\r\n')}`],
])('a kubeconfig saved as %s is read', async (_, text) => {
  const access = await fromKubeconfigFile(saved(text));
  expect([access.namespace, (await access.credentials()).authorization]).toEqual(['ns-one', 'Bearer hunter2']);
});

test('another context can be chosen', async () => {
  expect((await fromKubeconfigFile(saved(kubeconfig()), 'two')).namespace).toBe('ns-two');
});

test('files are found beside the kubeconfig, and are read afresh', async () => {
  const user = { tokenFile: 'token', 'client-certificate': 'crt', 'client-key-data': btoa('KEY') };
  const cluster = { 'certificate-authority': 'ca', 'tls-server-name': 'api' };
  const file = saved(kubeconfig(user, cluster), { token: 'old', crt: 'CERT', ca: 'CA' });
  const access = await fromKubeconfigFile(file);
  writeFiles(join(file, '..'), { token: 'new\r\n' });
  expect(await access.credentials()).toEqual({
    authorization: 'Bearer new',
    tls: { ca: 'CA', cert: 'CERT', key: 'KEY', servername: 'api' },
  });
});

test("what is wrong with another context's entries does not matter", async () => {
  const config = kubeconfig();
  const clusters = [...config.clusters, { name: 'half', cluster: {} }, { name: 'none', cluster: null }];
  const users = [...config.users, { name: 'other', user: { exec: {} } }];
  const contexts = [...config.contexts, { name: 'empty', context: {} }];
  const access = await fromKubeconfigFile(saved({ ...config, clusters, users, contexts }));
  expect((await access.credentials()).authorization).toBe('Bearer hunter2');
});

test('a kubeconfig in UTF-16 is named as such', async () => {
  const file = join(scratch({ config: Buffer.from(`\uFEFF${stringify(kubeconfig())}`, 'utf16le') }), 'config');
  await expect(fromKubeconfigFile(file)).rejects.toThrow('is UTF-16, or is not text; save it as UTF-8');
});

test.each([
  ['', 'is not a kubeconfig'],
  ['users: [{ token: hunter2', 'is not valid YAML at line 1'],
  [kubeconfig({ token: ['hunter2'] }), 'users.0.user.token is malformed'],
  [kubeconfig({}, {}, { 'current-context': 'three' }), 'has no context "three"; its contexts are: one, two'],
  [kubeconfig({}, {}, { 'current-context': '' }), 'has no current-context'],
  [kubeconfig({}, {}, { users: null }), 'has no user "u"'],
  [kubeconfig({}, { server: 'http://127.0.0.1:1' }), 'an https:// server'],
  [kubeconfig({}, { 'insecure-skip-tls-verify': true }), 'uses insecure-skip-tls-verify'],
  [kubeconfig({}, { 'proxy-url': 'http://127.0.0.1:1' }), 'uses proxy-url'],
])('a bad kubeconfig is refused by its cause, and is not quoted (%#)', async (content, cause) => {
  const message = await fromKubeconfigFile(saved(content)).catch(explain);
  expect(message).toContain(cause);
  expect(message).not.toContain('hunter2');
});

test.each([
  ['exec', kubeconfig({ exec: { command: 'true' } })],
  ['auth-provider', kubeconfig({ 'auth-provider': { name: 'oidc' } })],
  ['tokenFile', kubeconfig({ tokenFile: 'token' })],
  ['client-key', kubeconfig({ 'client-key': 'key' })],
  ['client-certificate', kubeconfig({ 'client-certificate': 'crt' })],
  ['certificate-authority', kubeconfig({}, { 'certificate-authority': 'ca' })],
])('a kubeconfig from a Secret may not use %s', (field, content) => {
  expect(() => fromKubeconfigText(stringify(content), 'the Secret')).toThrow(`the Secret uses ${field},`);
});
