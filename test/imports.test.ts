import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, normalize } from 'node:path';
import { expect, test } from 'vitest';

// Each part may import only from itself and from the layers beneath its own. Biome checks for cycles between files.
const LAYERS = [
  ['cli', 'index.ts'],
  ['app'],
  ['config'],
  ['agent', 'federation'],
  ['server', 'controllers', 'crl', 'backup'],
  ['istio'],
  ['issuance', 'rotation'],
  ['authority'],
  ['verifiers', 'upstreams'],
  ['store', 'client'],
  ['kubernetes', 'vault', 'keystores'],
  ['common'],
  ['pki', 'generated'],
];

const partOf = (file: string) =>
  file.startsWith('keystores/') ? 'keystores' : file.split('/')[1].replace(/\.js$/, '.ts');
const depthOf = (part: string) => LAYERS.findIndex((layer) => layer.includes(part));

const imports = ['src', 'keystores']
  .flatMap((top) => readdirSync(top, { recursive: true, encoding: 'utf8' }).map((name) => join(top, name)))
  .filter((file) => file.endsWith('.ts'))
  .flatMap((file) =>
    [...readFileSync(file, 'utf8').matchAll(/(?:from |import\()'(\.[^']+)'/g)].map(([, path]) => {
      const target = normalize(join(dirname(file), path));
      return { text: `${file} imports ${target}`, from: partOf(file), to: partOf(target) };
    }),
  )
  .filter(({ from, to }) => from !== to);

test('imports point down', () => {
  expect(imports.length).toBeGreaterThan(100);
  const wrong = imports.filter(({ from, to }) => depthOf(from) < 0 || depthOf(to) <= depthOf(from));
  expect(wrong.map(({ text }) => text)).toEqual([]);
});

test('a key store imports nothing of the source but pki', () => {
  expect(imports.filter(({ from, to }) => from === 'keystores' && to !== 'pki').map(({ text }) => text)).toEqual([]);
});
