import { describe, expect, test, vi } from 'vitest';
import { forgetMachines, listMachines } from '../../src/admin/machines.js';
import { generateKey } from '../../src/pki/signer.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { movableClock } from '../support/embedded.js';
import { startGcp } from '../support/gcp.js';
import { openTestCa } from '../support/pipeline.js';

const SUPERSEDED = 'unauthenticated certificate_superseded';

/** Renews so many times, each with the certificate from the time before. Gives them all, `first` too. */
async function renewals({ ask }, first, count, key?) {
  const svids = [first];
  while (svids.length <= count) svids.push(await ask({ holding: svids.at(-1), key }));
  return svids;
}

describe.each([
  ['a ledger', true],
  ['no ledger', false],
])('with %s', (_, ledger) => {
  const open = (settings = {}, clock = movableClock()) => openTestCa(settings, clock, { ledger });

  test.each([
    ['new keys', async () => undefined],
    ['one key', () => generateKey('P-256')],
  ])('a certificate is superseded once two later ones have been presented (%s)', async (_, keyOf) => {
    const [ca, key] = [await open(), await keyOf()];
    const [first, second, third] = await renewals(ca, await ca.enrol(WEB, { key }), 2, key);
    expect(await ca.outcome({ holding: first, key })).toBe('issued');
    expect(await ca.outcome({ holding: third, key })).toBe('issued');
    expect(await ca.outcome({ holding: first, key })).toBe(SUPERSEDED);
    expect(await ca.outcome({ holding: second, key })).toBe('issued');
  });

  test('a client that keeps presenting its first certificate goes on, and then with its latest', async () => {
    const { ask, enrol, outcome } = await open();
    const first = await enrol(WEB);
    let latest = first;
    for (let n = 0; n < 5; n++) latest = await ask({ holding: first });
    expect(await outcome({ holding: latest })).toBe('issued');
    expect(await outcome({ holding: first })).toBe('issued');
  });

  test('a clone is audited and listed, even if its certificate has expired, and the machine goes on', async () => {
    const ca = await open();
    const clone = await ca.enrol(WEB);
    let holding = clone;
    for (let n = 0; n < 12; n++) {
      ca.clock.advance(12 * HOUR);
      holding = await ca.ask({ holding });
    }
    expect((await listMachines(ca.core))[0].superseded).toBeUndefined();
    expect(await ca.outcome({ holding: clone })).toBe(SUPERSEDED);
    const { serial } = clone.chain[0];
    expect((await ca.audit()).at(-1)).toMatchObject({ reason: 'certificate_superseded', unverified: { serial } });
    expect(await ca.outcome({ holding })).toBe('issued');
    expect(await listMachines(ca.core)).toMatchObject([
      { state: 'enrolled', superseded: { serial, address: '127.0.0.1' } },
    ]);
  });

  test('a credential beside a superseded certificate still works, and the audit line tells of both', async () => {
    const ca = await open();
    const [holding] = await renewals(ca, await ca.enrol(WEB), 3);
    expect(await ca.outcome({ holding, token: await ca.joinToken(WEB) })).toBe('issued');
    expect((await ca.audit()).at(-1)).toMatchObject({ verifier: 'join-token', rejected: 'certificate_superseded' });
  });

  test('an instance that is forgotten and enrols anew starts with a clean record', async () => {
    const gcp = await startGcp();
    const ca = await open({ verifiers: [gcp.verifier, { type: 'client-certificate' }] });
    const [holding] = await renewals(ca, await ca.ask({ token: gcp.token() }), 3);
    expect(await ca.outcome({ holding })).toBe(SUPERSEDED);
    await forgetMachines(ca.core, { name: (await listMachines(ca.core))[0].name });
    expect(await ca.core.store.list('renewals')).toEqual([]);
    ca.clock.advance(1000);
    await renewals(ca, await ca.ask({ token: gcp.token() }), 1);
    expect((await listMachines(ca.core))[0].superseded).toBeUndefined();
    expect(await ca.outcome({ holding })).toBe('unauthenticated not_enrolled');
  });

  test('certificates from a clock that was ahead supersede nothing', async () => {
    const clock = movableClock();
    const gcp = await startGcp(clock);
    const ca = await open({ verifiers: [gcp.verifier, { type: 'client-certificate' }] }, clock);
    const holding = await ca.ask({ token: gcp.token() });
    clock.advance(30 * DAY);
    await renewals(ca, await ca.ask({ token: gcp.token() }), 2);
    clock.advance(-30 * DAY);
    expect(await ca.outcome({ holding })).toBe('issued');
  });
});

test('a clone that keeps asking costs one write a minute', async () => {
  const ca = await openTestCa();
  const [holding] = await renewals(ca, await ca.enrol(WEB), 3);
  const put = vi.spyOn(ca.core.store, 'put');
  for (let n = 0; n < 5; n++) expect(await ca.outcome({ holding })).toBe(SUPERSEDED);
  expect(put).toHaveBeenCalledTimes(1);
});

test('the enrolment record keeps the fields that the first release reads', async () => {
  const ca = await openTestCa();
  const [holding] = await renewals(ca, await ca.enrol(WEB), 3);
  await ca.outcome({ holding });
  const [{ value }] = await ca.core.store.list('enrolment');
  expect(Object.keys(JSON.parse(value)).sort().join()).toBe('attributes,enrolledAt,format,id,keys,principal,seenAt');
});
