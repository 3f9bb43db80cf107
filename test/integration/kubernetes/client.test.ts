import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { connect } from '../../../src/kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../../src/kubernetes/kubeconfig.js';
import { list } from '../../../src/kubernetes/list.js';
import { dataOf, secretsPath } from '../../../src/kubernetes/secrets.js';
import { startCluster, type TestCluster } from '../../support/cluster.js';
import { scratch, writeFiles } from '../../support/directory.js';

let cluster: TestCluster;
beforeAll(async () => {
  cluster = await startCluster();
});
afterAll(() => cluster.stop());

test('a plugin that kubectl can use is run again when the API server refuses its token', async () => {
  const [apiVersion, directory] = ['client.authentication.k8s.io/v1', scratch()];
  const config = parse(cluster.kubeconfigText(''));
  const exec = { apiVersion, command: 'cat', args: [join(directory, 'credential')], interactiveMode: 'Never' };
  config.users[0].user = { exec };
  function grant(token: string) {
    const status = { token, expirationTimestamp: '2100-01-01T00:00:00Z' };
    writeFiles(directory, {
      config: stringify(config),
      credential: JSON.stringify({ apiVersion, kind: 'ExecCredential', status }),
    });
  }
  const file = join(directory, 'config');
  const whoAmI = () => client.request('POST', '/apis/authentication.k8s.io/v1/selfsubjectreviews', { body: {} });

  grant('revoked');
  const client = connect(await fromKubeconfigFile(file), { timeout: 60_000, clock: Date.now });
  onTestFinished(client.close);
  await expect(whoAmI()).rejects.toMatchObject({ status: 401 });

  await cluster.serviceAccount('demo', 'ca');
  grant(await cluster.token('demo', 'ca', { audiences: [] }));
  const username = 'system:serviceaccount:demo:ca';
  expect(await whoAmI()).toMatchObject({ status: { userInfo: { username } } });
  expect(await cluster.kubectl(['--kubeconfig', file, 'auth', 'whoami'])).toContain(username);
});

test('a collection that is too large for one reply is listed whole', async () => {
  await cluster.namespace('large');
  const data = dataOf({ text: 'x'.repeat(1_000_000) });
  for (let made = 0; made < 27; made++)
    await cluster.ensure(secretsPath('large'), { metadata: { name: `s${made}` }, data });
  await expect(cluster.admin.get(secretsPath('large'))).rejects.toMatchObject({ cause: { name: 'ReplyTooLong' } });
  expect(await list(cluster.admin, secretsPath('large'))).toHaveLength(27);
});
