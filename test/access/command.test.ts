import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { checkMesh } from '../../src/access/check.js';
import { flagsOf } from '../../src/access/render/flags.js';
import { sarifOf } from '../../src/access/render/sarif.js';
import { readMesh } from '../../src/admin/access/read.js';
import { writeConfig } from '../support/castellan.js';
import { castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { mustRun } from '../support/process.js';
import * as m from './manifests.js';

const access = (args: string[], input?: string) => castellan(['access', ...args], { input });

const examples = [
  ...readFileSync('docs/guides/check-access.md', 'utf8').matchAll(
    /```console\n\$ castellan access (.+)\n([\s\S]*?)```/g,
  ),
];

test.each(examples.map(([, command, output]) => [command, output]))(
  'the guide shows what `%s` prints',
  async (command, output) => {
    const { stdout, code } = await access(command.split(' '));
    expect([stdout, code]).toEqual([output, /^(check|diff)/.test(command) ? 3 : 0]);
  },
);

test('explain reads standard input and takes a whole request', async () => {
  const rule = {
    ...m.to({ methods: ['PUT'], paths: ['/a'] }),
    when: [
      { key: 'request.headers[x-team]', values: ['a=b'] },
      { key: 'request.auth.claims[realm][roles]', values: ['admin'] },
    ],
  };
  const claims = [`iss=${m.ISSUER}`, 'realm[roles]=user', 'realm[roles]=admin'].flatMap((claim) => ['--claim', claim]);
  const call = [
    '--from',
    'shop/web',
    '--to',
    'shop/api:80',
    '--method',
    'PUT',
    '--path',
    '/a',
    '--header',
    'X-Team: a=b',
    ...claims,
  ];
  const { stdout } = await access(
    ['explain', '-', ...call, '--json'],
    m.yamlOf(m.shop(), m.verifyTokens(), m.allow(rule)),
  );
  expect(JSON.parse(stdout)).toMatchObject({ verdict: 'allow', mtls: true, decidedBy: { file: 'standard input' } });
});

test('check exits 0 on warnings, and input past a limit exits 2', async () => {
  const warned = await access(['check', '-', '--json'], m.yamlOf(m.shop(), m.verifyTokens()));
  expect([warned.code, JSON.parse(warned.stdout)]).toMatchObject([
    0,
    [{ code: 'token-not-required', severity: 'warning', resource: 'RequestAuthentication/shop/login' }],
  ]);
  expect(await access(['check', '-'], `a: ${'['.repeat(100)}`)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('standard input:1 is nested over'),
  });
});

test('convert writes YAML, and exits 3 with the reason when something is lost', async () => {
  const policy = m.object('authentication.istio.io/v1alpha1', 'Policy', 'default', {
    peers: [{ mtls: {} }],
    peerIsOptional: true,
  });
  const { code, stdout, stderr } = await access(['convert', '-'], m.yamlOf(policy));
  expect([code, m.meshOf(stdout).peerAuthentications[0].mode]).toEqual([3, 'STRICT']);
  expect(stderr).toContain('standard input:9: lost: Policy/shop/default: peerIsOptional has no equivalent');
});

test("with a CA's config, check reports the identities that it has not issued", async () => {
  const config = writeConfig();
  const mesh = m.yamlOf(m.authorization('demo/api', { rules: [m.from({ serviceAccounts: ['web', 'ghost'] })] }));
  const check = () => access(['check', '-', '--json', '--config', config], mesh);
  expect(await check()).toMatchObject({ code: 2, stderr: expect.stringContaining("the CA's ledger is empty") });
  const server = await startEmbedded({ dataDir: join(dirname(config), 'castellan-data') });
  await server.request({ token: 'web-token' });
  await server.stop();
  const findings = JSON.parse((await check()).stdout).filter(({ code }) => code === 'never-issued');
  expect(findings.map(({ message }) => message)).toEqual([
    expect.stringContaining('no certificate for spiffe://cluster.local/ns/demo/sa/ghost'),
  ]);
});

test('a directory is read to any depth, without what is hidden, and a link back to it is followed once', async () => {
  const named = (name) => m.yamlOf(m.namespace(name));
  const directory = scratch({
    'b/c.YML': named('c'),
    'a.json': JSON.stringify(m.namespace('a')),
    '.git/d.yaml': named('d'),
    'e.txt': named('e'),
  });
  symlinkSync(directory, join(directory, 'b/loop'));
  expect([...(await readMesh([directory])).namespaces.keys()]).toEqual(['a', 'c']);
});

test("a file that PowerShell's > wrote, in UTF-16 with CRLF, gives the same findings", async () => {
  const text = m.yamlOf(m.shop(), m.mode('DISABLE'), m.allow(m.WEB));
  const file = join(scratch(), 'mesh.yaml');
  writeFileSync(file, `\uFEFF${text.replaceAll('\n', '\r\n')}`, 'utf16le');
  const expected = checkMesh(m.meshOf(text)).map((finding) => ({ ...finding, file }));
  expect(expected).toMatchObject([{ code: 'identity-without-mtls' }]);
  expect(checkMesh(await readMesh([file]))).toEqual(expected);
});

test('an input that is missing or has no manifests is refused by name', async () => {
  await expect(readMesh(['nowhere'])).rejects.toThrow('cannot read nowhere');
  await expect(readMesh([scratch()])).rejects.toThrow('has no .yaml, .yml or .json file');
  await expect(readMesh([])).rejects.toThrow('name an input');
});

test('SARIF gives each finding its rule, level and line', async () => {
  const [{ tool, results }] = sarifOf(checkMesh(await readMesh(['./examples/mesh']))).runs;
  expect(results.map(({ ruleIndex, level }) => [tool.driver.rules[ruleIndex].id, level])).toEqual([
    ['caller-outside-mesh', 'error'],
    ['plaintext-escapes-rule', 'warning'],
  ]);
  expect(results[0].locations[0].physicalLocation).toEqual({
    artifactLocation: { uri: 'examples/mesh/policies.yaml' },
    region: { startLine: 18 },
  });
});

test("a policy's text stays one word in the command that a finding offers", async () => {
  const path = "/$(echo x) `echo y`; it's *";
  expect(await mustRun('sh', ['-c', `printf '%s\\n' ${flagsOf({ from: 'a/b', to: 'a/c:1', path })}`])).toBe(
    `--from\na/b\n--to\na/c:1\n--path\n${path}\n`,
  );
});
