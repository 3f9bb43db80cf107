import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test, vi } from 'vitest';
import { followConfigFile } from '../../src/app/reload.js';
import { trackProblems } from '../../src/runtime/problems.js';
import { scratch } from '../support/directory.js';
import { testScheduler } from '../support/scheduler.js';

const id = 'spiffe://cluster.local/vm/*';
const settings = { policy: [{ id, commonName: 'first' }] };
const SECOND_POLICY = `policy: [{ id: "${id}", commonName: second }]\n`;

async function following() {
  const directory = scratch({ 'ca.yaml': JSON.stringify(settings) });
  const file = join(directory, 'ca.yaml');
  const log = { debug: vi.fn(), info: vi.fn(), warn: vi.fn(), error: vi.fn() };
  const [problems, repeat, applied] = [trackProblems(log), testScheduler({ timers: false }), []];
  const apply = (_written, config) => applied.push(config);
  const { reload } = followConfigFile({ file, settings, directory, apply }, { log, problems, repeat });
  await repeat.tick();
  return { file, log, applied, reload, tick: repeat.tick, problem: () => problems.current().get('config') };
}

test('a change applies by itself, and at once when it is asked for', async () => {
  const { file, applied, tick, reload } = await following();
  writeFileSync(file, SECOND_POLICY);
  await tick();
  writeFileSync(file, '\uFEFFpolicy: []\r\n');
  await reload();
  expect(applied.map(({ policy }) => policy[0]?.commonName.text)).toEqual(['second', undefined]);
});

test('other settings stay as they were, with a warning', async () => {
  const { file, applied, reload, log } = await following();
  writeFileSync(file, `${SECOND_POLICY}limits: { rate: 1 }`);
  await reload();
  expect(applied).toMatchObject([{ limits: { rate: 500 }, policy: [{ commonName: { text: 'second' } }] }]);
  expect(log.warn).toHaveBeenCalledWith({ file }, expect.stringContaining('restart'));
});

test.each([
  ['policy: [', /line 1/],
  ['', /is empty/],
  ['polcy: []', /polcy/],
  [`policy: [{ id: "${id}", commonName: localhost }]`, /pose as the CA/],
  [`{ certificates: { maxTtl: 2d }, policy: [{ id: "${id}", maxTtl: 2d }] }`, /until a restart.*above certificates/s],
  [undefined, /ENOENT/],
])('the file %j applies nothing, and is a problem until it is put back', async (text, message) => {
  const { file, applied, tick, problem } = await following();
  if (text === undefined) rmSync(file);
  else writeFileSync(file, text);
  await tick();
  expect(problem()).toMatch(message);
  writeFileSync(file, JSON.stringify(settings));
  await tick();
  expect([applied, problem()]).toEqual([[], undefined]);
});
