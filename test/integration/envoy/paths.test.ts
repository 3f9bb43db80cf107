import { expect, test } from 'vitest';
import { isRefusedPath, normalizePath } from '../../../src/access/evaluate/path.js';
import { ingress, machine } from '../../access/envoy/manifests.js';
import { meshConfig, meshOf, mode } from '../../access/manifests.js';
import { call, freePorts, httpApplication, startMachine } from './rig.js';

const bytes = (from: number, to: number) => Array.from({ length: to - from + 1 }, (_, index) => from + index);
const TARGETS = [
  ...bytes(0x21, 0x7e).map((byte) => `/a${String.fromCharCode(byte)}b`),
  ...bytes(0, 0xff).map((byte) => `/a%${byte.toString(16).padStart(2, '0')}b`),
  ...['/a%7Cb', '/a%', '/a%2', '/a%zz', '/a%252e'],
  ...['//a//b/', '/a/./b/.', '/a/b/..', '/../a', '/a/%2e%2E/b', '/a/.%2e/b', '/a//../b', '/a%2f..%2fb', '/a\\..\\b'],
];

test.each(['NONE', 'BASE', 'MERGE_SLASHES', 'DECODE_AND_MERGE_SLASHES'])(
  'under %s, Envoy makes of each character and escape what explain does',
  async (normalization) => {
    const [port] = await freePorts(1);
    const api = machine('api', { ingress: [ingress(port, 'HTTP', await httpApplication())] });
    const mesh = meshOf(meshConfig({ pathNormalization: { normalization } }), mode('DISABLE'), api);
    await startMachine(mesh, 'shop/api', { socket: '/unused' });
    const differences = [];
    for (const path of TARGETS) {
      const { status, body } = await call({ port }, { path });
      const observed = status === 200 ? JSON.parse(body).url.split('?')[0] : status;
      const expected = isRefusedPath(path, normalization) ? 400 : normalizePath(path, normalization);
      if (observed !== expected) differences.push({ path, observed, expected });
    }
    expect(differences).toEqual([]);
  },
);
