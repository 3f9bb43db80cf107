import { once } from 'node:events';
import { connect as connectHttp2, createServer as createHttp2Server, sensitiveHeaders } from 'node:http2';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { requestRewriter, withAnyAuthority } from '../../src/agent/http2/any-authority.js';
import { scratch } from '../support/directory.js';

// Node's own HTTP/2 decodes what comes out, so it is the judge of whether the rewritten HPACK is right.

const PATH = '/run/castellan-agent/api.sock';
const PREFACE = Buffer.from('PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n');
const [DATA, HEADERS, SETTINGS, CONTINUATION] = [0, 1, 4, 9];
const [END_STREAM, END_HEADERS, PADDED, PRIORITY] = [1, 4, 8, 0x20];

const bytes = (...parts) => Buffer.concat(parts.map((part) => Buffer.from(part)));
const text = (value: string) => bytes([value.length], value);
function frame(type: number, flags: number, stream: number, payload = bytes()) {
  const { length } = payload;
  return bytes([length >> 16, length >> 8, length, type, flags, 0, 0, stream >> 8, stream], payload);
}
const opening = (...frames: Buffer[]) => bytes(PREFACE, frame(SETTINGS, 0, 0), ...frames);
/** GET, http and /, from the static table. */
const get = (...fields) => bytes([0x82, 0x86, 0x84], ...fields);
const whole = (stream: number, block: Buffer) => frame(HEADERS, END_STREAM | END_HEADERS, stream, block);

async function startServer() {
  const [seen, faults, path] = [[], [], join(scratch(), 'socket')];
  const http2 = createHttp2Server().on('stream', (stream, headers) => {
    seen.push(headers);
    stream.on('error', () => {}).respond({ ':status': 204 }, { endStream: true });
  });
  const server = createServer((socket) =>
    http2.emit(
      'connection',
      withAnyAuthority(socket, ({ message }) => faults.push(message)),
    ),
  ).listen(path);
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  function dial() {
    const socket = connect(path);
    onTestFinished(() => void socket.destroy());
    return socket;
  }
  return { seen, faults, dial };
}

test('every other header arrives unchanged, through Huffman coding, evictions and CONTINUATION frames', async () => {
  const { seen, dial } = await startServer();
  const session = connectHttp2('http://localhost', { createConnection: dial }).on('error', () => {});
  const value = fc.oneof(fc.constantFrom('a', 'b', 'c'.repeat(900), '~'.repeat(20_000)), fc.stringMatching(/^[!-~]+$/));
  const request = fc.record({
    authority: fc.oneof(fc.constantFrom(PATH, 'localhost', '/'.repeat(5000)), fc.stringMatching(/^[!-~]+$/)),
    secret: fc.boolean(),
    headers: fc.dictionary(fc.stringMatching(/^x-[a-d]{1,2}$/), value, { maxKeys: 3 }),
  });
  for (const { authority, secret, headers } of fc.sample(request, { seed: 1, numRuns: 400 })) {
    const sent = { ...headers, ':authority': authority, [sensitiveHeaders]: secret ? [':authority'] : [] };
    await once(session.request(sent), 'response');
    const expected = { ...headers, ':authority': '_', ':method': 'GET', ':path': '/', ':scheme': 'http' };
    expect(Object.fromEntries(Object.entries(seen.pop()))).toEqual(expected);
  }
});

const EVERY_FORM = [
  whole(1, get([0x40], text(':authority'), text(PATH), [0x40], text('x-kept'), text('one'))),
  // Both from the dynamic table, and then only their names, by indexes that overflow their prefixes.
  whole(3, get([0x80 | 63, 0x80 | 62])),
  whole(5, get([0x0f, 63 - 15], text(PATH), [0x1f, 62 - 15], text('two'))),
  whole(7, get([0x7f, 0], text('/another'), [0x80 | 63])),
  whole(9, get([0x00, 0x88], Buffer.from('b83b5339ec327d7f', 'hex'), text(PATH), [0x80 | 63])),
  whole(11, get([0x11], text(''), [0x80 | 63])),
  // The table is emptied and restored, in a padded block with a priority that is cut within a value.
  frame(
    HEADERS,
    END_STREAM | PADDED | PRIORITY,
    13,
    bytes([2, 0, 0, 0, 0, 7, 0x20, 0x3f, 0xe1, 0x1f], get([0x41, 4], '/a'), [0, 0]),
  ),
  frame(CONTINUATION, 0, 13),
  frame(CONTINUATION, END_HEADERS, 13, bytes('/b', [0x40], text('x-kept'), text('three'))),
  whole(15, get([0x80 | 63, 0x7e], text('four'))),
];

test('the authority is found in each form that HPACK has for a field', async () => {
  const { seen, dial } = await startServer();
  dial().write(opening(...EVERY_FORM));
  await expect
    .poll(() => seen.map((headers) => [headers[':authority'], headers['x-kept']]))
    .toEqual(['one', 'one', 'two', 'one', 'one', 'one', 'three', 'four'].map((kept) => ['_', kept]));
});

test('the result does not depend on where the bytes are cut, and other frames pass as they are', () => {
  const data = frame(DATA, 0, 1, get([0x41], text(PATH)));
  const input = opening(...EVERY_FORM, data);
  const rewrite = requestRewriter();
  const output = bytes(...[...input].map((byte) => rewrite(bytes([byte]))));
  expect(output).toEqual(requestRewriter()(input));
  expect(output.subarray(-data.length)).toEqual(data);
});

test.each([
  ['a string that is cut short', [whole(1, get([0x41, 9], 'a'))], 'cut short'],
  ['an endless integer', [whole(1, bytes(Array(9).fill(0xff)))], 'too long'],
  ['too much padding', [frame(HEADERS, END_HEADERS | PADDED, 1, bytes([9, 0]))], 'padding'],
  ['a frame within a block', [frame(HEADERS, 0, 1), frame(DATA, 0, 1)], 'interrupts'],
  ["another stream's CONTINUATION", [frame(HEADERS, 0, 1), frame(CONTINUATION, 0, 3)], 'interrupts'],
  ['a block that never ends', [frame(HEADERS, 0, 1), ...Array(8000).fill(frame(CONTINUATION, 0, 1))], '65536 bytes'],
  ['the header of an oversized frame', [bytes([1, 0, 0, DATA, 0, 0, 0, 0, 1])], 'larger than the server allows'],
])('%s ends the connection, with the cause', async (_what, frames, cause) => {
  const { faults, dial } = await startServer();
  const socket = dial().resume();
  socket.on('error', () => {}).write(opening(...frames));
  await new Promise((closed) => socket.on('close', closed));
  expect(faults).toEqual([expect.stringContaining(cause)]);
});
