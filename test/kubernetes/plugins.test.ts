import { chmodSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { parse, stringify } from 'yaml';
import { connect } from '../../src/kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../src/kubernetes/kubeconfig.js';
import { explain } from '../../src/runtime/errors.js';
import { MINUTE, SECOND } from '../../src/runtime/time.js';
import { startStandIn } from '../support/api-server-stand-in.js';
import { kubeconfigOf } from '../support/cluster.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock } from '../support/embedded.js';

const apiVersion = 'client.authentication.k8s.io/v1';
const FAR = '2100-01-01T00:00:00Z';
const printing = (status: object) => `echo '${JSON.stringify({ apiVersion, kind: 'ExecCredential', status })}'`;
const HANGING = 'sleep 600 & echo $! > pid.new; mv pid.new pid; wait';

/** A client whose kubeconfig has `./login` beside it. The server echoes the token, unless it is `Bearer revoked`. */
async function withPlugin(
  script: string,
  user = (_login: string): object => ({ exec: { apiVersion, command: './login' } }),
) {
  const { url, ca } = await startStandIn(({ request: { headers }, reply }) =>
    reply(headers.authorization === 'Bearer revoked' ? 401 : 200, headers.authorization ?? 'nobody'),
  );
  const directory = scratch();
  const login = join(directory, 'login');
  const config = parse(kubeconfigOf(url, ca, ''));
  config.users[0].user = user(login);
  config.clusters[0].cluster.extensions = [{ name: 'client.authentication.k8s.io/exec', extension: { audience: 'a' } }];
  const rewrite = (text: string) => writeFiles(directory, { login: `#!/bin/sh\ncd ${directory}\n${text}\n` });
  rewrite(script);
  chmodSync(login, 0o700);
  writeFiles(directory, { config: stringify(config) });

  const [access, clock] = [await fromKubeconfigFile(join(directory, 'config')), movableClock()];
  const cluster = connect(access, { timeout: MINUTE, clock });
  onTestFinished(cluster.close);
  const read = (name: string) => readFileSync(join(directory, name), 'utf8');
  /** Waits for HANGING to hang, and gives a function that says whether its child still runs. */
  async function hung() {
    while (!existsSync(join(directory, 'pid'))) await sleep(10);
    const stat = `/proc/${read('pid').trim()}/stat`;
    return () => existsSync(stat) && !/\) Z /.test(readFileSync(stat, 'utf8'));
  }
  return { access, cluster, clock, url, ca, rewrite, read, hung, token: () => cluster.get('/').catch(explain) };
}

test('a plugin gets its arguments, its environment and KUBERNETES_EXEC_INFO', async () => {
  const exec = {
    apiVersion,
    command: './login',
    args: ['a b', 7],
    env: [{ name: 'X', value: 'y' }],
    provideClusterInfo: true,
  };
  const script = `echo "$1|$2|$X" > given; printf %s "$KUBERNETES_EXEC_INFO" > info; ${printing({ token: 't' })}`;
  const { token, read, url, ca } = await withPlugin(script, () => ({ exec }));
  expect([await token(), read('given')]).toEqual(['Bearer t', 'a b|7|y\n']);
  const cluster = { server: url, 'certificate-authority-data': btoa(ca), config: { audience: 'a' } };
  expect(JSON.parse(read('info'))).toEqual({
    apiVersion,
    kind: 'ExecCredential',
    spec: { interactive: false, cluster },
  });
});

test('a relative command that is not beside the kubeconfig is found from the working directory', async () => {
  const [home, elsewhere] = [process.cwd(), scratch({ other: `#!/bin/sh\n${printing({ token: 't' })}\n` })];
  chmodSync(join(elsewhere, 'other'), 0o700);
  const { token } = await withPlugin('exit 1', () => ({ exec: { command: './other' } }));
  process.chdir(elsewhere);
  onTestFinished(() => process.chdir(home));
  expect(await token()).toBe('Bearer t');
});

test("a plugin's client certificate is used", async () => {
  const { access } = await withPlugin(printing({ clientCertificateData: 'CERT', clientKeyData: 'KEY' }));
  expect(await access.credentials()).toMatchObject({ authorization: undefined, tls: { cert: 'CERT', key: 'KEY' } });
});

test.each([
  [FAR, 'Bearer first'],
  [new Date(Date.now() + MINUTE).toISOString(), 'Bearer second'],
  [undefined, 'Bearer second'],
])('a token is kept only while its expiry is far off (%#)', async (expirationTimestamp, expected) => {
  const { access, rewrite } = await withPlugin(printing({ token: 'first', expirationTimestamp }));
  await access.credentials();
  rewrite(printing({ token: 'second' }));
  expect((await access.credentials()).authorization).toBe(expected);
});

test('a token that the server refuses is replaced before its expiry', async () => {
  const { token, rewrite } = await withPlugin(printing({ token: 'revoked', expirationTimestamp: FAR }));
  expect(await token()).toContain('answered 401');
  rewrite('echo "log in first" >&2; exit 3');
  expect(await token()).toMatch(/answered 401.*login failed: it ended with exit code 3: log in first$/);
  rewrite(printing({ token: 'fresh' }));
  expect(await token()).toBe('Bearer fresh');
});

test('while a plugin hangs the last token serves, and at a deadline it is killed with its children', async () => {
  const { token, rewrite, clock, hung } = await withPlugin(printing({ token: 'first' }));
  await token();
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  rewrite(HANGING);
  clock.advance(MINUTE);
  expect(await token()).toBe('Bearer first');
  const running = await hung();
  await vi.advanceTimersByTimeAsync(30 * SECOND);
  await expect.poll(running).toBe(false);
  rewrite(printing({ token: 'second' }));
  clock.advance(MINUTE);
  await expect.poll(token).toBe('Bearer second');
});

test('closing the client ends its plugin', async () => {
  const { token, cluster, hung } = await withPlugin(HANGING);
  const outcome = token();
  const running = await hung();
  cluster.close();
  expect(await outcome).toContain('the call was cancelled');
  await expect.poll(running).toBe(false);
});

test.each([
  ['echo hunter2', 'what it printed is not JSON'],
  [printing({ clientKeyData: 'hunter2' }), 'it printed no ExecCredential with a token'],
  ['head -c 2000000 /dev/zero', 'it printed more than 1 MiB'],
])('bad output is refused by its cause, and is not quoted (%#)', async (script, cause) => {
  const message = await (await withPlugin(script)).token();
  expect(message).toContain(cause);
  expect(message).not.toContain('hunter2');
});

test('a missing plugin gives its installHint', async () => {
  const { token } = await withPlugin('', () => ({
    exec: { command: './absent', installHint: 'ask the platform team' },
  }));
  expect(await token()).toMatch(/absent is not there; ask the platform team$/);
});

const gcloud = (login: string) => ({
  'access-token': 'old',
  expiry: '2001-01-01T00:00:00Z',
  'cmd-path': login,
  'cmd-args': "config 'a b'",
  'token-key': '{.credential.access_token}',
  'expiry-key': '{.credential.token_expiry}',
});

test.each([
  ['oidc', '', () => ({ 'id-token': 't' })],
  ['azure', '', () => ({ 'access-token': 't', 'expires-on': '4102444800' })],
  ['gcp', `[ "$2" = 'a b' ] && echo '{"credential":{"access_token":"t"}}'`, gcloud],
  ['exec', printing({ token: 't' }), (command: string) => ({ exec: { command } })],
  ['file', '', () => ({ tokenFile: join(scratch({ token: 't\n' }), 'token') })],
])('auth-provider %s gives its token', async (name, script, config) => {
  const { token } = await withPlugin(script, (login) => ({ 'auth-provider': { name, config: config(login) } }));
  expect(await token()).toBe('Bearer t');
});
