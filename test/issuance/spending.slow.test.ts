import { describe, expect, test, vi } from 'vitest';
import { forgetMachines, listMachines } from '../../src/admin/machines.js';
import { generateKey } from '../../src/pki/signer.js';
import { WEB } from '../support/castellan.js';
import { startGcp } from '../support/gcp.js';
import { openTestCa } from '../support/pipeline.js';
import { startSigner } from '../support/signer.js';

const gcp = await startGcp();
const verifiers = [{ type: 'join-token' }, { ...gcp.verifier, bindFirstKey: true }, { type: 'client-certificate' }];
const SPENT = 'unauthenticated token_spent';
const times = (length, make) => Promise.all(Array.from({ length }, make));

describe.each([
  ['a join token', (ca) => ca.joinToken(WEB), SPENT],
  ['a cloud token that binds a key', async () => gcp.token(), 'unauthenticated already_enrolled'],
])('%s', (_, tokenOf, USED) => {
  async function setUp(settings = {}) {
    const ca = await openTestCa({ verifiers, ...settings });
    return { ...ca, token: await tokenOf(ca) };
  }

  test.each([
    ['signer', ({ authority }) => vi.spyOn(authority.view().issuer, 'issue')],
    ['ledger', ({ core }) => vi.spyOn(core.ledger, 'append')],
  ])('is not used up while the %s is down', async (part, spyOn) => {
    const ca = await setUp();
    const { token, outcome } = ca;
    const outage = spyOn(ca).mockRejectedValue(new Error('down'));
    for (let n = 0; n < 2; n++) expect(await outcome({ token })).toBe(`unavailable ${part}_unavailable`);
    expect(await listMachines(ca.core)).toEqual([]);
    outage.mockRestore();
    expect(await outcome({ holding: await ca.ask({ token }) })).toBe('issued');
    expect(await outcome({ token })).toBe(USED);
  });

  test('is not used up while the upstream is down, and does not reach it once used', async () => {
    const upstream = await startSigner();
    const { token, outcome, authority } = await setUp({ authority: upstream.ra });
    upstream.status = 400;
    expect(await outcome({ token })).toBe('denied upstream_denied');
    upstream.status = 503;
    expect(await outcome({ token })).toBe('unavailable upstream_unavailable');
    upstream.status = 200;
    expect(await outcome({ token })).toBe('issued');
    const issue = vi.spyOn(authority, 'issue');
    expect(await outcome({ token })).toBe(USED);
    expect(issue).not.toHaveBeenCalled();
  });

  test('is not used up by a caller that gave up waiting for the signer', async () => {
    const { token, outcome, authority } = await setUp();
    const issue = vi.spyOn(authority, 'issue');
    expect(await outcome({ token, cancelled: () => issue.mock.calls.length > 0 })).toBe('unavailable cancelled');
    expect(await outcome({ token })).toBe('issued');
  });

  test('stays used if the ledger fails for a retry', async () => {
    const { token, ask, outcome, core } = await setUp();
    const holding = await ask({ token });
    vi.spyOn(core.ledger, 'append').mockRejectedValueOnce(new Error('down'));
    expect(await outcome({ token, key: holding.key })).toBe('unavailable ledger_unavailable');
    expect(await outcome({ token })).toBe(USED);
    expect(await outcome({ holding })).toBe('issued');
  });

  test('stays used if the ledger fails after another replica has answered a retry', async () => {
    const { token, outcome, core } = await setUp();
    const replica = await openTestCa({ verifiers, dataDir: core.config.dataDir });
    const key = await generateKey('P-256');
    const retries = [];
    vi.spyOn(core.ledger, 'append').mockImplementationOnce(async () => {
      retries.push(await replica.outcome({ token, key }));
      throw new Error('down');
    });
    expect([await outcome({ token, key }), ...retries]).toEqual(['unavailable ledger_unavailable', 'issued']);
    expect(await outcome({ token })).toBe(USED);
  });

  test('serves any number of simultaneous retries with one key', async () => {
    const { token, outcome } = await setUp();
    const key = await generateKey('P-256');
    expect(await times(8, () => outcome({ token, key }))).toEqual(Array(8).fill('issued'));
    expect(await outcome({ token })).toBe(USED);
  });
});

test('requests that race through a failing ledger get as many certificates as the token has uses', async () => {
  const { joinToken, outcome, core } = await openTestCa();
  const token = await joinToken(WEB, 3);
  vi.spyOn(core.ledger, 'append').mockRejectedValueOnce(new Error('down'));
  const outcomes = [...(await times(20, () => outcome({ token }))), ...(await times(20, () => outcome({ token })))];
  expect(new Set(outcomes)).toEqual(new Set(['issued', SPENT, 'unavailable ledger_unavailable']));
  expect(outcomes.filter((each) => each === 'issued')).toHaveLength(3);
  expect(await listMachines(core)).toHaveLength(3);
  expect(await core.ledger.find({ limit: 40 })).toHaveLength(3);
});

test('a forgotten machine cannot enrol again with its spent token', async () => {
  const { joinToken, ask, outcome, core } = await openTestCa();
  const token = await joinToken(WEB);
  const { key } = await ask({ token });
  await forgetMachines(core, { name: (await listMachines(core))[0].name });
  expect(await outcome({ token, key })).toBe(SPENT);
  expect(await listMachines(core)).toEqual([]);
  expect(await outcome({ token: await joinToken(WEB), key })).toBe('issued');
});

test('a spent token does not bring back a key that the machine has left behind', async () => {
  const { joinToken, ask, outcome } = await openTestCa();
  const token = await joinToken(WEB);
  const first = await ask({ token });
  await ask({ holding: await ask({ holding: first }) });
  expect(await outcome({ token, key: first.key })).toBe(SPENT);
});

test.each(['enrolment', 'join-token'])('a retry works after the store failed to write the %s', async (failing) => {
  const { joinToken, ask, outcome, core } = await openTestCa();
  const [token, key] = [await joinToken(WEB), await generateKey('P-256')];
  const { put } = core.store;
  const outage = vi
    .spyOn(core.store, 'put')
    .mockImplementation((kind, ...rest) => (kind === failing ? Promise.reject(new Error('down')) : put(kind, ...rest)));
  expect(await outcome({ token, key })).toBe('unavailable store_unavailable');
  outage.mockRestore();
  expect(await outcome({ holding: await ask({ token, key }) })).toBe('issued');
});
