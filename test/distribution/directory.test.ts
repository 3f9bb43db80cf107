import { createHash } from 'node:crypto';
import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { compilation } from '../../src/distribution/compile.js';
import { directorySource } from '../../src/distribution/directory.js';
import { explain } from '../../src/runtime/errors.js';
import { authorization, deny, to, WEB, yamlOf } from '../access/manifests.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock, openTestCore } from '../support/embedded.js';

const ADMIN = to({ paths: ['/admin', '/debug'] });
const FILES = { 'allow.yaml': yamlOf(authorization('allow', { rules: [WEB] })), 'deny.yaml': yamlOf(deny(WEB, ADMIN)) };
const sumsOf = (files) =>
  Object.entries(files)
    .map(([name, text]) => `${createHash('sha256').update(text).digest('hex')}  ${name}\n`)
    .join('');

async function follow(directory = scratch(FILES)) {
  const clock = movableClock();
  const { store } = await openTestCore();
  function start() {
    const { refuseDamage } = compilation();
    const source = directorySource(directory, { refuseDamage: async (files) => refuseDamage(files) }, { store, clock });
    const poll = () => source.poll().then(() => 'ok', explain);
    const files = () =>
      source.current() &&
      Object.fromEntries(source.current().map(({ name, text }) => [name.slice(directory.length + 1), text]));
    return { poll, files, settle: () => poll().then(poll) };
  }
  const first = start();
  await first.settle();
  return { ...first, directory, start, clock };
}

test('an edit counts once two polls agree on it', async () => {
  const { directory, poll, files } = await follow();
  const edit = { 'deny.yaml': yamlOf(deny(ADMIN)) };
  writeFiles(directory, edit);
  await poll();
  expect(files()).toEqual(FILES);
  expect(await poll()).toBe('ok');
  expect(files()).toEqual({ ...FILES, ...edit });
});

test.each([
  ['broken', (at) => writeFiles(at, { 'new.yaml': 'kind: Sidecar\nspec:\n  a: b: c\n' }), /new\.yaml:3: /],
  [
    'without a file',
    (at) => rmSync(join(at, 'deny.yaml')),
    /deny\.yaml:1: AuthorizationPolicy\/shop\/deny is no longer/,
  ],
  ['emptied', (at) => Object.keys(FILES).map((name) => rmSync(join(at, name))), /has no \.yaml/],
  ['gone', (at) => rmSync(at, { recursive: true }), /cannot read .*ENOENT/],
])('a directory that is %s leaves the last good policy, also across a restart', async (_name, damage, message) => {
  const { directory, settle, files, start } = await follow();
  damage(directory);
  for (const source of [{ settle, files }, start()]) {
    expect(await source.settle()).toMatch(message);
    expect(source.files()).toEqual(FILES);
  }
  writeFiles(directory, { ...FILES, 'new.yaml': '' });
  expect(await settle()).toBe('ok');
});

test('a file that is cut short at any byte is refused, with its name and a line', () => {
  const { refuseDamage } = compilation();
  const text = `${FILES['allow.yaml']}---\n# Nobody may.\n${FILES['deny.yaml']}`;
  for (let length = 0; length < text.trimEnd().length; length++) {
    const files = { sources: [{ name: 'p.yaml', text: text.slice(0, length) }], before: [{ name: 'p.yaml', text }] };
    expect(() => refuseDamage(files), `at ${length}`).toThrow(/^p\.yaml:\d+: /);
  }
});

test('a rename, other line ends, a BOM and a lost comment are no damage', async () => {
  const { directory, settle } = await follow(scratch({ ...FILES, 'allow.yaml': `${FILES['allow.yaml']}# The end.\n` }));
  writeFiles(directory, { 'allow.yaml': `\uFEFF${FILES['allow.yaml'].trimEnd().replaceAll('\n', '\r\n')}` });
  renameSync(join(directory, 'deny.yaml'), join(directory, 'other.yaml'));
  expect(await settle()).toBe('ok');
});

test('checksums confirm a removal, and a replica that missed them follows', async () => {
  const { directory, settle, files, start } = await follow();
  const other = start();
  await other.settle();
  const rest = { 'allow.yaml': FILES['allow.yaml'] };
  rmSync(join(directory, 'deny.yaml'));
  writeFiles(directory, {
    SHA256SUMS: `\uFEFF${sumsOf({ './allow.yaml': rest['allow.yaml'], README: '' }).replaceAll('\n', '\r\n')}`,
  });
  expect(await settle()).toBe('ok');
  rmSync(join(directory, 'SHA256SUMS'));
  expect(await other.settle()).toBe('ok');
  expect([files(), other.files()]).toEqual([rest, rest]);
});

test.each([
  [{ 'deny.yaml': yamlOf(deny(ADMIN)) }, 'SHA256SUMS:2: deny.yaml does not match'],
  [{ 'more.yaml': '' }, 'more.yaml:1: it is not in SHA256SUMS'],
  [{ SHA256SUMS: sumsOf({ ...FILES, 'lost.yaml': '' }) }, 'SHA256SUMS:3: lost.yaml is missing'],
  [{ SHA256SUMS: sumsOf(FILES).slice(0, 100) }, 'SHA256SUMS:2: this is not a line as sha256sum writes it'],
])('with checksums, only the files that they list count (%#)', async (change, message) => {
  const { directory, settle, files } = await follow(scratch({ ...FILES, SHA256SUMS: sumsOf(FILES) }));
  writeFiles(directory, change);
  expect(await settle()).toContain(message);
  expect(files()).toEqual(FILES);
});

test('checksums are of the bytes, so a Latin-1 comment matches', async () => {
  const { directory, settle } = await follow();
  const bytes = Buffer.from(`# Café\n${FILES['allow.yaml']}`, 'latin1');
  writeFileSync(join(directory, 'allow.yaml'), bytes);
  writeFiles(directory, { SHA256SUMS: sumsOf({ ...FILES, 'allow.yaml': bytes }) });
  expect(await settle()).toBe('ok');
});

test("the swap of a Kubernetes volume's link is one change", async () => {
  const next = { 'allow.yaml': yamlOf(authorization('allow', { rules: [ADMIN] })), 'deny.yaml': yamlOf(deny(ADMIN)) };
  const directory = scratch();
  writeFiles(join(directory, '..1'), FILES);
  writeFiles(join(directory, '..2'), next);
  symlinkSync('..1', join(directory, '..data'));
  for (const name of Object.keys(FILES)) symlinkSync(`..data/${name}`, join(directory, name));
  const { settle, files } = await follow(directory);
  expect(files()).toEqual(FILES);
  symlinkSync('..2', join(directory, '..data_tmp'));
  renameSync(join(directory, '..data_tmp'), join(directory, '..data'));
  expect(await settle()).toBe('ok');
  expect(files()).toEqual(next);
});

test('a directory that has never been good gives nothing', async () => {
  const directory = join(scratch(), 'policy');
  mkdirSync(directory);
  const { settle, files } = await follow(directory);
  expect(await settle()).toContain('machines keep what they have');
  expect(files()).toBeUndefined();
});
