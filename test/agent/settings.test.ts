import { join } from 'node:path';
import { expect, test } from 'vitest';
import { agentSettings } from '../../src/agent/settings.js';
import { readSettings } from '../../src/config/parse.js';
import { startTestAgent } from '../support/agent.js';
import { scratch } from '../support/directory.js';

const read = (text: string) => readSettings(agentSettings, join(scratch({ 'agent.yaml': text }), 'agent.yaml'));

test.each(['0640', '640', '"0640"'])('the mode %s is read as octal', (mode) => {
  expect(read(`files: { mode: ${mode} }`).files.mode).toBe(0o640);
});

test.each([
  ['files: { mode: 0o640 }', 'files.mode: must be a mode'],
  ['files: { owner: "--help" }', 'files.owner'],
  ['reload: { command: systemctl reload nginx }', 'no shell reads it'],
  ['reload: { command: [] }', 'reload.command'],
  ['reload: { command: [x], timeout: 30d }', 'at most 24d'],
  ['http: { listen: "0.0.0.0:15004" }', 'must be on loopback'],
  ['http: { listen: "127.0.0.1.example.org:15004" }', 'must be on loopback'],
  [`sds: { socket: /${'x'.repeat(103)} }`, 'at most 103 bytes'],
  ['gateways: { default: ./edge }', 'are taken'],
  ['server: ["ca:15012"]', 'did you mean servers?'],
])('%s is refused', (text, message) => {
  expect(() => read(text)).toThrow(message);
});

test('one server needs no list', () => {
  expect(read('servers: ca:15012').servers).toEqual(['ca:15012']);
});

const servers = ['127.0.0.1:1'];

test.each([
  [{}, '--server'],
  [{ servers }, '--out'],
  [{ servers, out: scratch() }, 'holds no certificate yet'],
  [{ servers, out: scratch(), token: 't', credential: { type: 'token-file', path: 't' } }, 'not both'],
  [{ servers, out: scratch(), token: 't', caFile: '/no/such/file' }, "cannot read the CA's roots"],
  [{ servers, mounted: '.' }, 'leave out servers'],
  [{ mounted: '.' }, 'need a socket'],
  [{ gateways: { edge: '.' } }, 'set sds.socket'],
  [{ mounted: '.', sds: { socket: '/s' }, workloadApi: { socket: '/s' } }, 'a socket of their own'],
])('settings that cannot work together are refused (%#)', async (settings, message) => {
  await expect(startTestAgent(settings)).rejects.toThrow(message);
});
