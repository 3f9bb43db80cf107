import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { credentialFor, credentialSettings } from '../../src/client/credentials/credential.js';
import { generateKey } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { scratch, writeFiles } from '../support/directory.js';
import { startStandIn } from '../support/stand-in.js';
import { startSts } from '../support/sts.js';

const fetchWith = async (settings) =>
  credentialFor(credentialSettings.parse(settings), await generateKey('P-256')).catch(explain);

test('a token file is read afresh each time, however it was saved', async () => {
  const directory = scratch();
  function read(token) {
    writeFiles(directory, { token });
    return fetchWith({ type: 'token-file', path: join(directory, 'token') });
  }
  expect(await read('first')).toEqual({ token: 'first' });
  expect(await read('\uFEFF second\r\n')).toEqual({ token: 'second' });
  expect(await read('\n')).toMatch(/is empty/);
  expect(await read('secret\nmore')).toMatch(/must hold only the token, on one line/);
  expect(await read(Buffer.from('\uFEFFsecret', 'utf16le'))).toMatch(/as UTF-8/);
});

test("a metadata service's error page is never taken for a token", async () => {
  const { origin: endpoint } = await startStandIn(() => ({ status: 404, body: 'Not Found' }));
  expect(await fetchWith({ type: 'gcp', audience: 'a', endpoint })).toMatch(
    /^cannot get the gcp credential: .* status 404$/,
  );
  expect(await fetchWith({ type: 'aws-instance', endpoint })).toMatch(/latest\/api\/token answered with status 404$/);
});

/** Asks for an aws-iam credential, and lets `wait` milliseconds pass once STS has the first request. */
async function withHungSts(unanswered: number, wait: number) {
  const sts = await startSts(unanswered);
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'], shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const credential = fetchWith({ type: 'aws-iam', audience: 'a', region: 'eu-west-1', endpoint: sts.origin });
  while (sts.requests.length === 0) await sleep(10);
  await vi.advanceTimersByTimeAsync(wait);
  return credential;
}

test('a request to STS that hangs is made again', async () => {
  expect(await withHungSts(1, 5000)).toEqual({ token: expect.any(String) });
});

test('an STS that never answers does not hang enrolment', async () => {
  expect(await withHungSts(Infinity, 20_000)).toMatch(
    /^cannot get the aws-iam credential: .*(took over 20s|timed? ?out)/i,
  );
});
