import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { afterEach, expect, test, vi } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { configJsonSchema } from '../../src/config/schema.js';
import { UsageError } from '../../src/runtime/errors.js';
import { DAY, HOUR, MINUTE } from '../../src/runtime/time.js';
import { scratch, writeFiles } from '../support/directory.js';

const load = (text, directory = scratch()) => {
  writeFiles(directory, { 'castellan.yaml': text });
  return loadConfig(join(directory, 'castellan.yaml'));
};

function complaint(text) {
  try {
    load(text);
  } catch (error) {
    expect(error).toBeInstanceOf(UsageError);
    return error.message;
  }
  return 'nothing';
}

afterEach(() => vi.unstubAllEnvs());

test('with no settings the CA is self-signed, on loopback, and enrols by join token', () => {
  expect(loadConfig()).toMatchObject({
    trustDomain: 'cluster.local',
    dataDir: resolve('castellan-data'),
    server: { listen: { host: '127.0.0.1', port: 15012 }, names: ['localhost', '127.0.0.1'] },
    http: { listen: { host: '127.0.0.1', port: 15014 } },
    certificates: { defaultTtl: DAY, maxTtl: DAY },
    authority: { mode: 'self-signed', keyType: 'P-256' },
    keystore: { type: 'file' },
    store: { type: 'sqlite' },
    rotation: { auto: true, minWait: HOUR },
    verifiers: [{ type: 'join-token' }, { type: 'client-certificate' }],
    limits: { rate: 500, burst: 5000 },
  });
});

test('relative paths, and the default data directory, start at the file', () => {
  const directory = scratch();
  expect(
    load('authority: { mode: intermediate, directory: ../cacerts }\naudit: { file: /log }', directory),
  ).toMatchObject({
    dataDir: join(directory, 'castellan-data'),
    authority: { directory: resolve(directory, '../cacerts') },
    audit: { file: '/log' },
  });
  expect(loadConfig({ dataDir: 'here' }).dataDir).toBe(resolve('here'));
});

const CLEAN = 'trustDomain: example.org\ncertificates:\n  maxTtl: 90m\n';

test.each([
  ['CRLF and a byte order mark', `\uFEFF${CLEAN.replaceAll('\n', '\r\n')}`],
  ['CR', CLEAN.replaceAll('\n', '\r')],
  ['document markers', `---\n${CLEAN}...\n`],
  ['a section that is commented out', `${CLEAN}server:\n  # listen: 0.0.0.0:1\n`],
  [
    'anchors and merges',
    'trustDomain: example.org\ncertificates:\n  <<: &short { maxTtl: 1H 30M }\n  defaultTtl: 1.5h',
  ],
  [
    'JSON indented with tabs',
    JSON.stringify({ certificates: { maxTtl: '5400s' }, trustDomain: 'example.org' }, null, '\t'),
  ],
])('a file with %s reads as the clean one', (_case, text) => {
  const directory = scratch();
  expect(load(text, directory)).toEqual(load(CLEAN, directory));
});

test('defaultTtl follows a lower maxTtl', () => {
  expect(load(CLEAN).certificates).toEqual({ defaultTtl: 90 * MINUTE, maxTtl: 90 * MINUTE });
});

test.each([
  ['trust_domain: a', 'trust_domain: unknown key; did you mean trustDomain?'],
  ['certificates: { maxTTL: 1h }', 'certificates.maxTTL: unknown key; did you mean maxTtl?'],
  ['authority: { mode: Intermediate }', 'authority.mode: must be one of self-signed, intermediate, ra'],
  ['maxTtl: 1h', 'did you mean certificates.maxTtl?'],
  ['verifiers: [{ type: static-token, token: [] }]', 'verifiers[0].token: unknown key; did you mean tokens?'],
  ['authority: { directory: ./cacerts }', 'authority.directory: unknown key here; it goes with another mode or type'],
  ['http: { colour: blue }', 'the keys here are listen'],
  ['__proto__: { trustDomain: a }', /__proto__: unknown key/],
  ['authority: { mode: selfsigned }', /authority.mode: .*self-signed.*intermediate/],
  ['verifiers: [{ type: token }]', /verifiers\[0\].type: .*static-token.*join-token/],
  ['verifiers: [{ type: static-token }]', 'verifiers[0].tokens: is missing'],
  ['controllers: { rootConfigMap: { remoteClusters: true } }', 'remoteClusters: needs a kubernetes verifier'],
  ['verifiers: { type: join-token }', 'verifiers: must be a list'],
  ['verifiers:\n- type: client-certificate\n  ids:\n  # - spiffe://a/b', 'verifiers[0].ids: has no value'],
  ['trustDomain: ops@example.org', 'trustDomain: trust domain "ops@example.org" must be a bare name'],
  ['certificates: { maxTtl: 3600 }', 'certificates.maxTtl: a duration needs a unit'],
  ['certificates: { maxTtl: 999ms }', 'must be at least 1s'],
  ['certificates: { maxTtl: -1h }', 'a duration needs a unit'],
  ['certificates: { defaultTtl: 48h }', 'is above maxTtl'],
  ['server: { listen: "127.0.0.1:65536" }', 'is not HOST:PORT'],
  ['server: { names: ["https://ca"] }', 'server.names[0]: "https://ca" is neither'],
  ['server: { id: "spiffe://other/ca" }', 'server.id: must be in trust domain cluster.local'],
  ['limits: { burst: "10" }', 'limits.burst: must be a number, without quotes'],
  ['rotation: { auto: yes }', 'rotation.auto: must be true or false'],
  ['just some words', 'the top level: must be a section'],
  ['dataDir: a\ndataDir: b', 'line 2: Map keys must be unique'],
  ['server:\n\tlisten: a:1', 'line 2: Tabs are not allowed'],
  ['dataDir: a\n---\ndataDir: b', 'line 2: a second document'],
  ['dataDir: "C:\\data"', 'use single quotes'],
  ['```yaml\ndataDir: a\n```', 'line 1: remove the Markdown fence'],
  ['dataDir:\u00A0a\nlog: {}', 'line 1: replace the no-break space'],
])('%j is refused with its cause', (text, message) => {
  expect(complaint(text)).toMatch(message);
});

test('every fault is reported at once', () => {
  expect(complaint('datadir: a\nlog: { level: loud }').split('\n')).toHaveLength(3);
});

test('a file that is missing, in UTF-16, too large or an alias bomb is refused', () => {
  expect(() => loadConfig(join(scratch(), 'none.yaml'))).toThrow(/cannot read .*none.yaml: ENOENT/);
  expect(complaint(Buffer.from(`\uFEFF${CLEAN}`, 'utf16le'))).toContain('save it as UTF-8');
  expect(complaint('#'.repeat(4 * 1024 * 1024 + 1))).toContain('larger than');
  const levels = Array.from({ length: 12 }, (_, i) => `a${i + 1}: &a${i + 1} [${`*a${i},`.repeat(9)}]`);
  expect(complaint(['a0: &a0 [x]', ...levels].join('\n'))).toContain('Excessive alias count');
});

const withPassphrase = (value) => `authority:\n  mode: intermediate\n  directory: cacerts\n  passphrase: ${value}\n`;

test('a secret may be written out, or come from the environment or from a file that is read afresh', () => {
  const directory = scratch({ secret: '\uFEFFfirst\r\n' });
  const secret = (value) => load(withPassphrase(value), directory).authority.passphrase;
  expect(secret('plain')()).toBe('plain');
  expect(secret('{ env: TEST_SECRET }')).toThrow('TEST_SECRET is not set');
  vi.stubEnv('TEST_SECRET', 'from the environment');
  expect(secret('{ env: TEST_SECRET }')()).toBe('from the environment');
  const fromFile = secret('{ file: secret }');
  expect(fromFile()).toBe('first');
  writeFiles(directory, { secret: 'second' });
  expect(fromFile()).toBe('second');
  writeFiles(directory, { secret: '\n' });
  expect(fromFile).toThrow('is empty');
});

test('a secret is not in the configuration as JSON', () => {
  expect(JSON.stringify(load(withPassphrase('hunter2')))).not.toContain('hunter2');
});

test.each([
  '*hunter2',
  '!hunter2',
  '!hunter2 x',
  '|hunter2',
  '>hunter2',
  '"hunter2',
  '"a"hunter2',
  '@hunter2',
  '[hunter2]',
  'a: hunter2',
  '"\\Uhunter2"',
  ']hunter2',
])('a secret mistyped as %s is refused, and not quoted', (value) => {
  expect(complaint(withPassphrase(value))).toMatch(/line \d|authority.passphrase/);
  expect(complaint(withPassphrase(value))).not.toContain('hunter');
});

test('the JSON Schema that ships describes settings as they are written, and allows no unknown key', () => {
  const schema = JSON.parse(readFileSync(new URL('../../dist/config.schema.json', import.meta.url), 'utf8'));
  expect(schema).toEqual(JSON.parse(JSON.stringify(configJsonSchema())));
  expect(schema.required).toBeUndefined();
  expect(schema).toMatchObject({
    additionalProperties: false,
    properties: {
      trustDomain: { type: 'string', default: 'cluster.local' },
      certificates: { additionalProperties: false, properties: { maxTtl: { type: 'string' } } },
    },
  });
});
