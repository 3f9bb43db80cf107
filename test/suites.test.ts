import { readdirSync, readFileSync } from 'node:fs';
import { relative } from 'node:path';
import { expect, test } from 'vitest';
import { mustRun } from './support/process.js';

const sources = readdirSync('test', { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.ts'))
  .map((name) => `test/${name}`);
const matching = (pattern: RegExp, files = sources) => files.filter((file) => pattern.test(readFileSync(file, 'utf8')));

test('every test file is in exactly one project', async () => {
  const list = ['node_modules/vitest/vitest.mjs', 'list', '--filesOnly', '--json'];
  const listed = JSON.parse(await mustRun(process.execPath, list)).map(({ file }) => relative('.', file));
  expect(listed.sort()).toEqual(sources.filter((file) => file.endsWith('.test.ts')).sort());
});

test("CI runs every project but the one that needs Istio's programs", () => {
  const run = readFileSync('.ci/run', 'utf8').match(/(?<=^npm (run )?)test\S*/gm);
  const { scripts } = JSON.parse(readFileSync('package.json', 'utf8'));
  const projects = readFileSync('vitest.config.ts', 'utf8').match(/(?<=name: ')\w+/g);
  expect([...run.map((name) => /--project (\w+)/.exec(scripts[name])[1]), 'istio']).toEqual(projects);
});

test('no test takes any error for the one that it expects', () => {
  expect(matching(/(?<!\.not)\.toThrow(?:Error)?\((?:Error)?\)|\.rejects\.toBe(?:Defined|Truthy)\(/)).toEqual([]);
});

test('no helper registers a hook as it loads, which it does for only the first file', () => {
  const helpers = sources.filter((file) => !/\.test\.ts$|\/setup[\w-]*\.ts$/.test(file));
  expect(matching(/^(before|after)(All|Each)\(/m, helpers)).toEqual([]);
});

test('no unit test replaces a whole module, since files share their modules', () => {
  const unit = sources.filter((file) => !/^test\/(process|integration)\//.test(file));
  expect(matching(/\bvi\.(mock|doMock|resetModules)\(/, unit)).toEqual([]);
});
