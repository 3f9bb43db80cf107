import { expect, onTestFinished, test } from 'vitest';
import { COMPILE_BATCH } from '../../src/distribution/compile.js';
import { startCompiler } from '../../src/distribution/compiler.js';
import { yamlOf } from '../access/manifests.js';
import { machine } from './manifests.js';

test('a fleet of more than one batch is compiled whole, each machine once', async () => {
  const compiler = startCompiler();
  onTestFinished(compiler.close);
  const names = Array.from({ length: COMPILE_BATCH + 1 }, (_, n) => `m${n}`);
  const sources = names.map((name, n) => ({
    name: `${name}.yaml`,
    text: yamlOf(machine(name, { address: `127.1.${n >> 8}.${n & 255}` })),
  }));
  await compiler.load({ sources, trustDomain: 'cluster.local' });
  const compiled = await compiler.compile(new Map());
  expect(compiled.map(({ workload }) => workload).sort()).toEqual(names.map((name) => `shop/${name}`).sort());
  expect(compiled.filter(({ config }) => !config)).toEqual([]);
});
