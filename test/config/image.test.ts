import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';

test('the image listens on each port that it exposes, and keeps its data where it did with no configuration', () => {
  const dockerfile = readFileSync('deploy/Dockerfile', 'utf8');
  const last = (pattern: string) => [...dockerfile.matchAll(new RegExp(pattern, 'gm'))].at(-1)?.[1] ?? '';
  const { server, http, dataDir } = loadConfig(last(`^COPY (\\S+) ${last('CASTELLAN_CONFIG=(\\S+)')}$`));
  const exposed = last('^EXPOSE (.*)').split(' ');
  expect([server.listen, http.listen]).toEqual(exposed.map((port) => ({ host: '0.0.0.0', port: Number(port) })));
  expect(dataDir).toBe(join(last('^WORKDIR (.*)'), 'castellan-data'));
});
