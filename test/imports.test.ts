import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, normalize } from 'node:path';
import { expect, test } from 'vitest';

// A folder imports only from itself and from the rows above its own. Biome checks for cycles between files.
const LAYERS = [
  ['pki', 'generated'],
  ['runtime'],
  ['protocol'],
  ['kubernetes', 'vault', 'keystores'],
  ['store', 'client', 'cloud'],
  ['upstreams'],
  ['access'],
  ['audit'],
  ['enrolment'],
  ['verifiers'],
  ['ca'],
  ['revocation'],
  ['issuance'],
  ['jwt'],
  ['istio'],
  ['admin'],
  ['distribution'],
  ['server'],
  ['federation'],
  ['agent'],
  ['service-tls'],
  ['config'],
  ['app'],
  ['cli', 'index.ts'],
];

const partOf = (file: string) =>
  file.startsWith('keystores/') ? 'keystores' : file.split('/')[1].replace(/\.js$/, '.ts');
const rowOf = (part: string) => LAYERS.findIndex((layer) => layer.includes(part));

const sources = ['src', 'keystores']
  .flatMap((top) => readdirSync(top, { recursive: true, encoding: 'utf8' }).map((name) => join(top, name)))
  .filter((file) => file.endsWith('.ts'))
  .map((file) => ({ file, part: partOf(file), text: readFileSync(file, 'utf8') }));

const imports = sources
  .flatMap(({ file, part, text }) =>
    [...text.matchAll(/(?:from |import\()'(\.[^']+)'/g)].map(([, path]) => {
      const target = normalize(join(dirname(file), path));
      return { text: `${file} imports ${target}`, from: part, to: partOf(target) };
    }),
  )
  .filter(({ from, to }) => from !== to);

const filesWith = (pattern: RegExp, concerns: (part: string) => boolean) =>
  sources.filter(({ part, text }) => concerns(part) && pattern.test(text)).map(({ file }) => file);

test('every folder has a row, and imports only from the rows above it', () => {
  expect(imports.length).toBeGreaterThan(100);
  expect(sources.filter(({ part }) => rowOf(part) < 0).map(({ file }) => file)).toEqual([]);
  expect(imports.filter(({ from, to }) => rowOf(to) >= rowOf(from)).map(({ text }) => text)).toEqual([]);
});

test('a key store imports nothing of the source but pki', () => {
  expect(imports.filter(({ from, to }) => from === 'keystores' && to !== 'pki').map(({ text }) => text)).toEqual([]);
});

test('pki and access do no I/O', () => {
  const io = /from 'node:(fs|https?|http2|tls|dns|child_process)\b/;
  expect(filesWith(io, (part) => part === 'pki' || part === 'access')).toEqual([]);
});

test('only the command line prints', () => {
  expect(filesWith(/^(?!\s*\*).*\bconsole\./m, (part) => part !== 'cli')).toEqual([]);
});
