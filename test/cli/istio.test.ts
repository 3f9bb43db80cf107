import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { DAY } from '../../src/runtime/time.js';
import { writeConfig } from '../support/castellan.js';
import { admin, adminJson, castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { cacerts, makeCa } from '../support/openssl.js';

test('import takes a CA in, and export gives the same one back', async () => {
  const [config, plugged] = [writeConfig({ authority: { mode: 'intermediate' } }), makeCa({}, makeCa({}, makeCa()))];
  const directory = scratch(cacerts(plugged));
  expect(await admin(config, 'import', 'istio', '--directory', directory)).toContain('Imported the CA');
  const again = await adminJson(config, 'import', 'istio', '--directory', directory, '--leaf-ttl', '90d');
  expect(again.imported).toBe(false);
  expect(Date.parse(again.horizon)).toBeGreaterThan(Date.now() + 89 * DAY);

  const out = join(scratch(), 'new');
  await admin(config, 'export', 'istio', '--directory', out);
  const exported = readdirSync(out).map((name) => [name, readFileSync(join(out, name), 'utf8')]);
  expect(Object.fromEntries(exported)).toEqual(cacerts(plugged));
  expect(statSync(join(out, 'ca-key.pem')).mode & 0o777).toBe(0o600);
});

test.each([
  [['--directory', 'a', '--secret', 'b'], 'cannot be used with'],
  [['--directory', ''], 'must not be empty'],
  [['--directory', 'a', '--leaf-ttl', '24'], 'needs a unit'],
])('import takes %j for bad usage', async (args, message) => {
  const { code, stderr } = await castellan(['import', 'istio', ...args, '--config', writeConfig()]);
  expect([code, stderr]).toEqual([2, expect.stringContaining(message)]);
});
